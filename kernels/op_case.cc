#include "kernels/op_case.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "absl/strings/str_split.h"
#include "base/arithmetic.h"
#include "kernels/encoding.h"
#include "kernels/levels.h"
#include "kernels/shapes.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr size_t kGuardFloats = 16;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

berth_tensor TensorFor(const berth_operand_signature& signature, const Letters& letters,
                       uint32_t type) {
  ShapeLetters values;
  for (const auto& [letter, value] : letters) values.Bind({&letter, 1}, value);
  const uint32_t types = TypesOf(signature);
  berth_tensor tensor = {
      .type = std::has_single_bit(types) ? static_cast<uint32_t>(std::countr_zero(types)) : type};
  for (const std::string_view expression : absl::StrSplit(signature.shape, ',')) {
    tensor.dimensions[tensor.rank++] = values.Evaluate(expression);
  }
  return tensor;
}

// Any bits make a block, but for its f16 factors. Its values reach about `spread`.
void DrawBlocks(uint32_t type, float spread, std::mt19937& random, MutableBytes blocks) {
  for (std::byte& byte : blocks) byte = static_cast<std::byte>(random());
  const LevelFormat format = LevelFormatOf(type);
  const size_t bytes = FindElementType(type)->block_bytes;
  const float run = format.length == 32 ? 1 : 64;
  std::uniform_real_distribution<float> factor(-spread / run, spread / run);
  for (size_t at = 0; at < blocks.size(); at += bytes) {
    const std::array factors = {factor(random) / static_cast<float>(1 << format.bits),
                                factor(random)};
    EncodeRow(BERTH_TYPE_F16, std::span(factors).first(format.offset == 0 ? 2 : 1),
              &blocks[at + (type == BERTH_TYPE_Q6_K ? bytes - 2 : 0)]);
  }
}

}  // namespace

Command& OpCase::Add(uint32_t op, const Letters& letters, uint32_t type) {
  const berth_op_signature& signature = *berth_find_op(op);
  Command command = {.op = op, .operands = {berth_operand{}}};
  for (const berth_operand_signature& operand : OperandsOf(signature).subspan(1)) {
    const berth_tensor tensor = TensorFor(operand, letters, type);
    if (command.operands.size() > ResultIndex(op)) {
      command.operands.emplace_back();
    } else if (operand.role == BERTH_ROLE_KV) {
      command.operands.push_back({.space = BERTH_SPACE_KV, .tensor = tensor});
    } else if (operand.role == BERTH_ROLE_STATE) {
      command.operands.push_back({.space = BERTH_SPACE_STATE, .tensor = tensor});
    } else if (operand.role == BERTH_ROLE_ARRAY) {
      command.operands.push_back(AddToWorkspace(tensor, BERTH_ROLE_VALUES));
    } else if (operand.role == BERTH_ROLE_WEIGHTS || operand.role == BERTH_ROLE_VECTOR) {
      command.operands.push_back(AddParameter(tensor));
    } else {
      command.operands.push_back(AddToWorkspace(tensor, operand.role));
    }
  }
  for (const berth_attribute_signature& attribute : AttributesOf(signature)) {
    if (attribute.has_default) break;
    const size_t choices = attribute.kind == BERTH_ATTRIBUTE_FLAG ? 2 : ActivationNames().size();
    command.attributes.push_back(
        attribute.kind == BERTH_ATTRIBUTE_REAL ? 0.25 : static_cast<double>(random_() % choices));
  }
  return commands_.emplace_back(Completed(std::move(command)));
}

void OpCase::LimitRows(Command& command, int32_t rows) {
  command.operands[BERTH_ROW_COUNT] =
      AddToWorkspace(MakeTensor(BERTH_TYPE_I32, {1}), BERTH_ROLE_INDICES);
  View<int32_t>(command.operands[BERTH_ROW_COUNT])[0] = rows;
}

Regions OpCase::RegionsFor(const Command& command) {
  if (berth_find_op(command.op)->collective) parts_.fill(View<float>(command.operands[1]).data());
  return {.workspace = AsMutableBytes(workspace_).data(), .parts = parts_};
}

berth_operand OpCase::AddParameter(const berth_tensor& tensor) {
  std::vector<float> row(RowLength(tensor));
  const float spread = tensor.rank == 1 ? 1 : 2 / std::sqrt(static_cast<float>(row.size()));
  std::uniform_real_distribution<float> distribution(-spread, spread);
  std::vector<std::byte>& stored = parameters_.emplace_back(TensorBytes(tensor));
  for (size_t i = 0; i < RowCount(tensor); ++i) {
    if (!CanEncode(tensor.type)) {
      DrawBlocks(tensor.type, spread, random_,
                 std::span(stored).subspan(i * RowBytes(tensor), RowBytes(tensor)));
      continue;
    }
    for (float& value : row) value = distribution(random_);
    EncodeRow(tensor.type, row, &stored[i * RowBytes(tensor)]);
  }
  parameter_tensors_.push_back(tensor);
  return {.space = BERTH_SPACE_PARAMETER, .location = parameters_.size() - 1, .tensor = tensor};
}

berth_operand OpCase::AddToWorkspace(const berth_tensor& tensor, berth_role role) {
  const size_t first = RoundUp(workspace_.size() + kGuardFloats, kGuardFloats);
  workspace_.resize(
      first + DivideRoundingUp<size_t>(TensorBytes(tensor), sizeof(float)) + kGuardFloats, kNan);
  const berth_operand operand = {
      .space = BERTH_SPACE_WORKSPACE, .location = first * sizeof(float), .tensor = tensor};
  Fill(operand, role);
  return operand;
}

berth_operand OpCase::AddZeros(uint32_t space, const berth_tensor& tensor) {
  parameters_.emplace_back(TensorBytes(tensor));
  parameter_tensors_.push_back(
      space == BERTH_SPACE_CONSTANT
          ? MakeTensor(tensor.type, {static_cast<uint32_t>(ElementCount(tensor))})
          : tensor);
  return {.space = space, .location = parameters_.size() - 1, .tensor = tensor};
}

void OpCase::Fill(const berth_operand& operand, berth_role role) {
  if (role == BERTH_ROLE_INDICES) std::ranges::fill(View<int32_t>(operand), 0);
  if (role == BERTH_ROLE_RESULT) {
    std::fill_n(&workspace_[operand.location / sizeof(float)],
                DivideRoundingUp<size_t>(TensorBytes(operand.tensor), sizeof(float)), kNan);
  }
  if (role != BERTH_ROLE_VALUES) return;

  const std::span<float> values = View<float>(operand);
  std::uniform_int_distribution level(-127, 127);
  float step = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    // Each block has its own power of two as a step, and reaches 127 steps.
    const bool starts_block = i % RowLength(operand.tensor) % kBlockLength == 0;
    if (starts_block) step = std::ldexp(random_() % 2 == 0 ? 1.0F : -1.0F, -8 - level(random_) % 2);
    values[i] = step * static_cast<float>(starts_block ? 127 : level(random_));
  }
}

MutableBytes OpCase::Contents(const berth_operand& operand) {
  if (operand.space != BERTH_SPACE_WORKSPACE) return parameters_[operand.location];
  return AsMutableBytes(workspace_).subspan(operand.location, TensorBytes(operand.tensor));
}

}  // namespace berth
