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

// "h.0.attn.c_attn.weight[0:768]". Equal names mean equal values.
std::string NameOf(const Slice& slice);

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
  // Part of the output region, after the ports, for what the host passes between chips.
  berth_operand AddMailbox(std::initializer_list<uint32_t> dimensions);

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

  // The last command must not have its result where this temporary is.
  void KeepAlive(const berth_operand& temporary) {
    kept_.emplace_back(temporary.location, commands_.size() - 1);
  }

  // The commands from here on go to `stream`, which must last until Finish().
  void Begin(manifest::Stream& stream) { streams_.emplace_back(commands_.size(), &stream); }

  // Plans the memory, so that temporaries that are never alive together share
  // bytes. Returns the size of the workspace.
  uint64_t Finish() &&;

 private:
  std::vector<Command> commands_;
  std::vector<uint64_t> temporary_bytes_;                      // By the temporary's `location`.
  std::vector<std::pair<size_t, size_t>> kept_;                // A temporary and a command.
  std::vector<std::pair<size_t, manifest::Stream*>> streams_;  // With its first command.
};

// The same elements in another shape.
berth_operand Reshaped(berth_operand operand, std::initializer_list<uint32_t> dimensions);

// Some of its rows along the first dimension. Of a temporary, `reserved` has where they start.
berth_operand RowsOf(berth_operand operand, uint32_t first, uint32_t count);

}  // namespace berth

#endif  // BERTH_COMPILER_GRAPH_H_
