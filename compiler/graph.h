// A model as commands whose parameters are recipes: all of a calbin but its data.

#ifndef BERTH_COMPILER_GRAPH_H_
#define BERTH_COMPILER_GRAPH_H_

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/families/transformer.h"
#include "kernels/command.h"
#include "proto/manifest.pb.h"

namespace berth {

// How to make a parameter's values.
struct Recipe {
  std::string name;
  berth_tensor tensor;
  std::vector<Slice> slices;  // Stacked by rows.
  std::optional<Rope> rope;   // Instead of slices: a row of cosines and sines for each position.
};

// The parameters of one chip, which its programs share.
class ParameterTable {
 public:
  // A name that was added before gives the same parameter again.
  berth_operand Add(Recipe recipe);

  const std::vector<Recipe>& recipes() const { return recipes_; }

 private:
  std::vector<Recipe> recipes_;
  std::map<std::string, size_t> ids_;
};

// Lays out a program's ports.
class PortBuilder {
 public:
  explicit PortBuilder(manifest::Program& program) : program_(program) {}

  berth_operand AddInput(std::string_view name, const berth_tensor& tensor);
  berth_operand AddOutput(std::string_view name, const berth_tensor& tensor);

 private:
  manifest::Program& program_;
};

// Collects one chip's commands. Every temporary is written once, and gets its
// place in the workspace only in Finish().
class StreamBuilder {
 public:
  berth_operand Temporary(std::initializer_list<uint32_t> dimensions);

  // Returns the last operand, which is the result.
  berth_operand Emit(uint32_t op, std::vector<berth_operand> operands,
                     std::vector<double> attributes = {});

  // Plans the memory, so that temporaries that are never alive together share
  // bytes. Returns the size of the workspace.
  uint64_t Finish(manifest::Stream& stream) &&;

 private:
  std::vector<Command> commands_;
  std::vector<uint64_t> temporary_bytes_;  // By the temporary's `location`.
};

// The same elements in another shape.
berth_operand Reshaped(berth_operand operand, std::initializer_list<uint32_t> dimensions);

}  // namespace berth

#endif  // BERTH_COMPILER_GRAPH_H_
