// Random commands with data, built from the op table.

#ifndef BERTH_KERNELS_OP_CASE_H_
#define BERTH_KERNELS_OP_CASE_H_

#include <array>
#include <cstdint>
#include <map>
#include <random>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "kernels/command.h"
#include "kernels/regions.h"

namespace berth {

// A value for each letter of the ops' shapes.
using Letters = std::map<char, uint32_t>;

// Commands over one workspace and one KV id. The workspace is all NaNs outside the
// operands, and so are results until a kernel writes them.
class OpCase {
 public:
  explicit OpCase(uint32_t seed) : random_(seed) {}

  // Appends a command of any op but a general one, with every optional operand but the row count,
  // and but those that the op has gained. Attributes that have a default are at it. `type` is for
  // its weights or KV. Indices are 0. Values are random, on a grid that bf16 and quantization
  // to bytes both keep exact, so that tolerances can be tight.
  Command& Add(uint32_t op, const Letters& letters, uint32_t type);

  // Gives a command a row count.
  void LimitRows(Command& command, int32_t rows);

  berth_operand AddToWorkspace(const berth_tensor& tensor, berth_role role);
  // With random values.
  berth_operand AddParameter(const berth_tensor& tensor);
  // A parameter or a constant.
  berth_operand AddZeros(uint32_t space, const berth_tensor& tensor);
  // Gives an operand in the workspace what a new one of its role has.
  void Fill(const berth_operand& operand, berth_role role);

  // Valid until the next call. A collective gets two chips, whose parts are equal.
  Regions RegionsFor(const Command& command);

  template <typename T>
  std::span<T> View(const berth_operand& operand) {
    return MutableViewAs<T>(Contents(operand));
  }

  std::vector<Command>& commands() { return commands_; }
  const std::vector<Command>& commands() const { return commands_; }
  const std::vector<berth_tensor>& parameter_tensors() const { return parameter_tensors_; }
  Bytes parameter(size_t id) const { return parameters_[id]; }
  std::vector<float>& workspace() { return workspace_; }
  RegionSizes region_sizes() const { return {.workspace = AsBytes(workspace_).size()}; }
  std::mt19937& random() { return random_; }

 private:
  MutableBytes Contents(const berth_operand& operand);

  std::mt19937 random_;
  std::vector<Command> commands_;
  std::vector<berth_tensor> parameter_tensors_;
  std::vector<std::vector<std::byte>> parameters_;
  std::vector<float> workspace_;
  std::array<const float*, 2> parts_{};
};

}  // namespace berth

#endif  // BERTH_KERNELS_OP_CASE_H_
