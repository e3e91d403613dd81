#include "kernels/command.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_split.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr std::array<std::string_view, 5> kActivationNames = {"none", "silu", "gelu_tanh",
                                                              "gelu_erf", "relu"};
constexpr std::array<std::string_view, 6> kSpaceNames = {"",           "parameter#", "kv#",
                                                         "workspace+", "input+",     "output+"};

bool IsRegion(uint32_t space) {
  return space == BERTH_SPACE_WORKSPACE || space == BERTH_SPACE_INPUT ||
         space == BERTH_SPACE_OUTPUT;
}

bool FitsRole(const berth_operand& operand, berth_role role) {
  const ElementType& type = *FindElementType(operand.tensor.type);
  switch (role) {
    case BERTH_ROLE_VALUES:
      return IsRegion(operand.space) && type.id == BERTH_TYPE_F32;
    case BERTH_ROLE_INDICES:
      return IsRegion(operand.space) && type.id == BERTH_TYPE_I32;
    case BERTH_ROLE_RESULT:
      return IsRegion(operand.space) && operand.space != BERTH_SPACE_INPUT &&
             type.id == BERTH_TYPE_F32;
    case BERTH_ROLE_VECTOR:
      return operand.space == BERTH_SPACE_PARAMETER && type.id == BERTH_TYPE_F32;
    case BERTH_ROLE_WEIGHTS:
      return operand.space == BERTH_SPACE_PARAMETER && type.holds_weights;
    case BERTH_ROLE_KV:
      return operand.space == BERTH_SPACE_KV && type.holds_kv;
    case BERTH_ROLE_NONE:
      break;
  }
  return false;
}

absl::Status CheckOperand(const berth_operand& operand, const berth_operand_signature& signature,
                          const RegionSizes& regions) {
  if (operand.space == BERTH_SPACE_NONE) {
    return signature.optional ? absl::OkStatus() : Invalid("it is missing");
  }
  BERTH_RETURN_IF_ERROR(CheckTensor(operand.tensor));
  if (!FitsRole(operand, signature.role)) {
    return Invalid("it cannot be ", Describe(operand.tensor), " in space ", operand.space);
  }
  if (!IsRegion(operand.space)) return absl::OkStatus();
  if (operand.location % sizeof(float) != 0) return Invalid("its offset is not a multiple of 4");
  if (!FitsWithin(operand.location, TensorBytes(operand.tensor), regions.of(operand.space))) {
    return Invalid(Describe(operand.tensor), " at ", kSpaceNames[operand.space], operand.location,
                   " reaches past the region's ", regions.of(operand.space), " bytes");
  }
  return absl::OkStatus();
}

absl::Status CheckShapes(const Command& command, const berth_op_signature& op) {
  ShapeLetters letters;
  // The first pass binds the letters, and the second compares.
  for (const bool compare : {false, true}) {
    for (size_t i = 0; i < command.operands.size(); ++i) {
      if (!command.has(i)) continue;
      const berth_tensor& tensor = command.tensor(i);
      size_t rank = 0;
      bool matches = true;
      for (const std::string_view expression : absl::StrSplit(op.operands[i].shape, ',')) {
        const uint32_t dimension = tensor.dimensions[rank++];
        if (!compare) letters.Bind(expression, dimension);
        matches = matches && (!compare || letters.Evaluate(expression) == dimension);
      }
      if (!matches || rank != tensor.rank) {
        return Invalid("operand ", op.operands[i].name, " is ", Describe(tensor),
                       ", which is not [", op.operands[i].shape, "] given the other operands");
      }
    }
  }
  return absl::OkStatus();
}

bool Overlap(const berth_operand& left, const berth_operand& right) {
  return left.space == right.space && left.location < right.location + TensorBytes(right.tensor) &&
         right.location < left.location + TensorBytes(left.tensor);
}

absl::Status CheckRelations(const Command& command, const berth_op_signature& op) {
  for (size_t i = 0; i < command.operands.size(); ++i) {
    if (!command.has(i)) continue;
    const berth_role role = op.operands[i].role;
    if (role == BERTH_ROLE_WEIGHTS && command.tensor(i).type != KernelType(command)) {
      return Invalid("its weights differ in type");
    }
    for (size_t j = 0; role == BERTH_ROLE_RESULT && j < command.operands.size(); ++j) {
      if (j != i && Overlap(command.operands[i], command.operands[j])) {
        return Invalid("operand ", op.operands[i].name, " overlaps ", op.operands[j].name);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckAttribute(double value, const berth_attribute_signature& signature) {
  const size_t choices = signature.kind == BERTH_ATTRIBUTE_FLAG    ? 2
                         : signature.kind == BERTH_ATTRIBUTE_INDEX ? kMaxDimension
                                                                   : kActivationNames.size();
  const bool valid =
      value >= 0 && (signature.kind == BERTH_ATTRIBUTE_REAL
                         ? value <= std::numeric_limits<float>::max()
                         : value < static_cast<double>(choices) && value == std::floor(value));
  return valid ? absl::OkStatus() : Invalid("attribute ", signature.name, " cannot be ", value);
}

absl::Status CheckAgainst(const berth_op_signature& op, const Command& command,
                          const RegionSizes& regions) {
  if (command.operands.size() != OperandsOf(op).size() ||
      command.attributes.size() != AttributesOf(op).size()) {
    return Invalid("it takes ", OperandsOf(op).size(), " operands and ", AttributesOf(op).size(),
                   " attributes, not ", command.operands.size(), " and ",
                   command.attributes.size());
  }
  for (size_t i = 0; i < command.operands.size(); ++i) {
    const absl::Status status = CheckOperand(command.operands[i], op.operands[i], regions);
    if (!status.ok()) return Annotate(status, absl::StrCat("operand ", op.operands[i].name));
  }
  for (size_t i = 0; i < command.attributes.size(); ++i) {
    BERTH_RETURN_IF_ERROR(CheckAttribute(command.attributes[i], op.attributes[i]));
  }
  BERTH_RETURN_IF_ERROR(CheckShapes(command, op));
  return CheckRelations(command, op);
}

template <typename Signature>
std::span<const Signature> Named(std::span<const Signature> all) {
  return {all.begin(), std::ranges::find(all, nullptr, &Signature::name)};
}

}  // namespace

void ShapeLetters::Bind(std::string_view expression, uint32_t dimension) {
  if (expression.size() == 1 && expression != "1") values_[expression[0] - 'a'] = dimension;
}

uint64_t ShapeLetters::Evaluate(std::string_view expression) const {
  uint64_t sum = 0;
  uint64_t product = 1;
  for (const char symbol : expression) {
    if (symbol == '+') {
      sum = SaturatingAdd(sum, std::exchange(product, 1));
    } else if (symbol != '1') {
      product = SaturatingMultiply(product, values_[symbol - 'a']);
    }
  }
  return SaturatingAdd(sum, product);
}

uint64_t RegionSizes::of(uint32_t space) const {
  if (space == BERTH_SPACE_WORKSPACE) return workspace;
  if (space == BERTH_SPACE_INPUT) return input;
  return space == BERTH_SPACE_OUTPUT ? output : 0;
}

std::span<const berth_operand_signature> OperandsOf(const berth_op_signature& op) {
  return Named<berth_operand_signature>(op.operands);
}

std::span<const berth_attribute_signature> AttributesOf(const berth_op_signature& op) {
  return Named<berth_attribute_signature>(op.attributes);
}

std::span<const std::string_view> ActivationNames() { return kActivationNames; }

std::vector<uint32_t> KernelTypesOf(uint32_t op) {
  const auto has = [&](berth_role role) {
    return std::ranges::count(OperandsOf(*berth_find_op(op)), role,
                              &berth_operand_signature::role) > 0;
  };
  std::vector<uint32_t> types;
  for (const ElementType& type : ElementTypes()) {
    if (type.id == BERTH_TYPE_F32 || (has(BERTH_ROLE_WEIGHTS) && type.holds_weights) ||
        (has(BERTH_ROLE_KV) && type.holds_kv)) {
      types.push_back(type.id);
    }
  }
  return types;
}

absl::Status CheckCommand(const Command& command, const RegionSizes& regions) {
  const berth_op_signature* op = berth_find_op(command.op);
  if (op == nullptr)
    return Unimplemented("op ", command.op, " is unknown to this version of Berth");
  return Annotate(CheckAgainst(*op, command, regions), op->name);
}

uint32_t KernelType(const Command& command) {
  const berth_op_signature& op = *berth_find_op(command.op);
  for (size_t i = 0; i < command.operands.size(); ++i) {
    const berth_role role = op.operands[i].role;
    if (role == BERTH_ROLE_WEIGHTS || role == BERTH_ROLE_KV) return command.tensor(i).type;
  }
  return BERTH_TYPE_F32;
}

std::string Disassemble(const Command& command) {
  const berth_op_signature& op = *berth_find_op(command.op);
  std::string text = op.name;
  for (size_t i = 0; i < command.operands.size(); ++i) {
    if (!command.has(i)) continue;
    const berth_operand& operand = command.operands[i];
    absl::StrAppend(&text, " ", op.operands[i].name, "=", kSpaceNames[operand.space],
                    operand.location, ":", Describe(operand.tensor));
  }
  for (size_t i = 0; i < command.attributes.size(); ++i) {
    const double value = command.attributes[i];
    absl::StrAppend(&text, " ", op.attributes[i].name, "=");
    if (op.attributes[i].kind == BERTH_ATTRIBUTE_ACTIVATION) {
      absl::StrAppend(&text, kActivationNames[static_cast<size_t>(value)]);
    } else {
      absl::StrAppend(&text, value);
    }
  }
  return text;
}

}  // namespace berth
