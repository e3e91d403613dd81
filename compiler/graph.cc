#include "compiler/graph.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/arithmetic.h"
#include "calbin/conversions.h"
#include "calbin/verifier.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr uint64_t kOperandAlignment = kPortAlignment;

berth_operand Place(manifest::Port& port, std::string_view name, const berth_tensor& tensor,
                    uint32_t space, uint64_t region_bytes) {
  port.set_name(name);
  *port.mutable_tensor() = ToManifest(tensor);
  port.set_offset(RoundUp(region_bytes, kOperandAlignment));
  return {.space = space, .location = port.offset(), .tensor = tensor};
}

// Hands out the lowest free offsets.
class FirstFit {
 public:
  uint64_t Take(uint64_t size) {
    uint64_t offset = 0;
    for (const auto& [start, end] : taken_) {
      if (start - offset >= size) break;
      offset = end;
    }
    taken_[offset] = offset + size;
    peak_ = std::max(peak_, offset + size);
    return offset;
  }
  void Release(uint64_t offset) { taken_.erase(offset); }
  uint64_t peak() const { return peak_; }

 private:
  std::map<uint64_t, uint64_t> taken_;  // Start to end.
  uint64_t peak_ = 0;
};

}  // namespace

std::string NameOf(const Slice& slice) {
  std::string name = slice.tensor;
  if (slice.rows != slice.tensor_rows)
    absl::StrAppend(&name, "[", slice.first_row, ":", slice.first_row + slice.rows, "]");
  if (slice.columns != slice.tensor_columns)
    absl::StrAppend(&name, "[:,", slice.first_column, ":", slice.first_column + slice.columns, "]");
  return name;
}

berth_operand ParameterTable::Add(Recipe recipe) {
  const auto [entry, is_new] = ids_.try_emplace(recipe.name, recipes_.size());
  if (is_new) recipes_.push_back(std::move(recipe));
  return {.space = BERTH_SPACE_PARAMETER,
          .location = entry->second,
          .tensor = recipes_[entry->second].tensor};
}

berth_operand PortBuilder::AddInput(std::string_view name, const berth_tensor& tensor) {
  const berth_operand operand =
      Place(*program_.add_inputs(), name, tensor, BERTH_SPACE_INPUT, program_.input_bytes());
  program_.set_input_bytes(operand.location + TensorBytes(tensor));
  return operand;
}

berth_operand PortBuilder::AddOutput(std::string_view name, const berth_tensor& tensor) {
  const berth_operand operand =
      Place(*program_.add_outputs(), name, tensor, BERTH_SPACE_OUTPUT, program_.output_bytes());
  program_.set_output_bytes(operand.location + TensorBytes(tensor));
  return operand;
}

berth_operand PortBuilder::AddMailbox(std::initializer_list<uint32_t> dimensions) {
  const berth_operand operand = {.space = BERTH_SPACE_OUTPUT,
                                 .location = RoundUp(program_.output_bytes(), kOperandAlignment),
                                 .tensor = MakeTensor(BERTH_TYPE_F32, dimensions)};
  program_.set_output_bytes(operand.location + TensorBytes(operand.tensor));
  return operand;
}

berth_operand StreamBuilder::Temporary(std::initializer_list<uint32_t> dimensions) {
  const berth_tensor tensor = MakeTensor(BERTH_TYPE_F32, dimensions);
  temporary_bytes_.push_back(RoundUp(TensorBytes(tensor), kOperandAlignment));
  return {
      .space = BERTH_SPACE_WORKSPACE, .location = temporary_bytes_.size() - 1, .tensor = tensor};
}

berth_operand StreamBuilder::Emit(uint32_t op, std::vector<berth_operand> operands,
                                  std::vector<double> attributes) {
  commands_.push_back({op, std::move(operands), std::move(attributes)});
  return commands_.back().operands.back();
}

uint64_t StreamBuilder::Finish() && {
  std::vector<size_t> last_use(temporary_bytes_.size());
  for (size_t i = 0; i < commands_.size(); ++i) {
    for (const berth_operand& operand : commands_[i].operands) {
      if (operand.space == BERTH_SPACE_WORKSPACE) last_use[operand.location] = i;
    }
  }
  for (const auto& [temporary, command] : kept_)
    last_use[temporary] = std::max(last_use[temporary], command);
  FirstFit workspace;
  auto stream = streams_.begin();
  std::vector<std::optional<uint64_t>> offsets(temporary_bytes_.size());
  std::vector<std::vector<size_t>> dying(commands_.size());
  for (size_t temporary = 0; temporary < last_use.size(); ++temporary)
    dying[last_use[temporary]].push_back(temporary);
  for (size_t i = 0; i < commands_.size(); ++i) {
    for (berth_operand& operand : commands_[i].operands) {
      if (operand.space != BERTH_SPACE_WORKSPACE) continue;
      const size_t temporary = operand.location;
      std::optional<uint64_t>& offset = offsets[temporary];
      if (!offset) offset = workspace.Take(temporary_bytes_[temporary]);
      operand.location = *offset + std::exchange(operand.reserved, 0);
    }
    for (const size_t temporary : dying[i]) {
      if (offsets[temporary]) workspace.Release(*offsets[temporary]);
    }
    while (stream + 1 != streams_.end() && stream[1].first <= i) ++stream;
    *stream->second->add_commands() = ToManifest(commands_[i]);
  }
  return workspace.peak();
}

berth_operand RowsOf(berth_operand operand, uint32_t first, uint32_t count) {
  const uint64_t skipped = TensorBytes(operand.tensor) / operand.tensor.dimensions[0] * first;
  if (operand.space == BERTH_SPACE_WORKSPACE) {
    operand.reserved += skipped;
  } else {
    operand.location += skipped;
  }
  operand.tensor.dimensions[0] = count;
  return operand;
}

berth_operand Reshaped(berth_operand operand, std::initializer_list<uint32_t> dimensions) {
  operand.tensor = MakeTensor(operand.tensor.type, dimensions);
  return operand;
}

}  // namespace berth
