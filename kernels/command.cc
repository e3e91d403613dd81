#include "kernels/command.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/shapes.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr std::array<std::string_view, 5> kActivationNames = {"none", "silu", "gelu_tanh",
                                                              "gelu_erf", "relu"};
constexpr std::array<std::string_view, 5> kReductionNames = {"sum", "mean", "product", "minimum",
                                                             "maximum"};
constexpr std::array<std::string_view, 8> kSpaceNames = {
    "", "parameter#", "kv#", "workspace+", "input+", "output+", "constant#", "state#"};

bool IsRegion(uint32_t space) {
  return space == BERTH_SPACE_WORKSPACE || space == BERTH_SPACE_INPUT ||
         space == BERTH_SPACE_OUTPUT;
}

bool HoldsKv(berth_role role) { return role == BERTH_ROLE_KV || role == BERTH_ROLE_STATE; }

// Whether an operand's type chooses among the op's kernels.
bool ChoosesKernel(berth_role role) { return role == BERTH_ROLE_WEIGHTS || HoldsKv(role); }

bool FitsRole(uint32_t space, berth_role role) {
  switch (role) {
    case BERTH_ROLE_VALUES:
    case BERTH_ROLE_INDICES:
      return IsRegion(space);
    case BERTH_ROLE_ARRAY:
      return IsRegion(space) || space == BERTH_SPACE_CONSTANT;
    case BERTH_ROLE_RESULT:
      return IsRegion(space) && space != BERTH_SPACE_INPUT;
    case BERTH_ROLE_VECTOR:
    case BERTH_ROLE_WEIGHTS:
      return space == BERTH_SPACE_PARAMETER;
    case BERTH_ROLE_KV:
      return space == BERTH_SPACE_KV;
    case BERTH_ROLE_STATE:
      return space == BERTH_SPACE_STATE;
    case BERTH_ROLE_NONE:
      break;
  }
  return false;
}

// Drivers may read and write whole words.
uint64_t WordBytes(const berth_tensor& tensor) { return RoundUp(TensorBytes(tensor), uint64_t{4}); }

absl::Status CheckOperand(const berth_operand& operand, const berth_operand_signature& signature,
                          const RegionSizes& regions) {
  if (operand.space == BERTH_SPACE_NONE) {
    return signature.optional ? absl::OkStatus() : Invalid("it is missing");
  }
  BERTH_RETURN_IF_ERROR(CheckTensor(operand.tensor));
  if (!FitsRole(operand.space, signature.role) ||
      (TypesOf(signature) & BERTH_TYPE_BIT(operand.tensor.type)) == 0) {
    return Invalid("it cannot be ", Describe(operand.tensor), " in space ", operand.space);
  }
  if (!IsRegion(operand.space)) return absl::OkStatus();
  if (operand.location % sizeof(float) != 0) return Invalid("its offset is not a multiple of 4");
  if (!FitsWithin(operand.location, WordBytes(operand.tensor), regions.of(operand.space))) {
    return Invalid(Describe(operand.tensor), " at ", kSpaceNames[operand.space], operand.location,
                   " reaches past the region's ", regions.of(operand.space), " bytes");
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
    if (ChoosesKernel(role) && command.tensor(i).type != KernelType(command))
      return Invalid("its ", HoldsKv(role) ? "caches" : "weights", " differ in type");
    for (size_t j = 0; role == BERTH_ROLE_RESULT && j < command.operands.size(); ++j) {
      if (j != i && Overlap(command.operands[i], command.operands[j])) {
        return Invalid("operand ", op.operands[i].name, " overlaps ", op.operands[j].name);
      }
    }
  }
  return absl::OkStatus();
}

bool FitsKind(double value, berth_attribute_kind kind) {
  const auto is_below = [&](double end) {
    return value >= 0 && value < end && value == std::floor(value);
  };
  switch (kind) {
    case BERTH_ATTRIBUTE_FLAG:
      return is_below(2);
    case BERTH_ATTRIBUTE_REAL:
      return value >= 0 && value <= std::numeric_limits<float>::max();
    case BERTH_ATTRIBUTE_INDEX:
      return is_below(kMaxDimension);
    case BERTH_ATTRIBUTE_ACTIVATION:
      return is_below(kActivationNames.size());
    case BERTH_ATTRIBUTE_NUMBER:
      return std::isinf(value) || std::abs(value) <= std::numeric_limits<float>::max();
    case BERTH_ATTRIBUTE_OFFSET:
      return is_below(0x1p31);
    case BERTH_ATTRIBUTE_FUNCTION:
      return is_below(0x1p31) && berth_find_function(static_cast<uint32_t>(value)) != nullptr;
    case BERTH_ATTRIBUTE_REDUCTION:
      return is_below(kReductionNames.size());
    case BERTH_ATTRIBUTE_NONE:
      break;
  }
  return false;
}

bool FitsList(std::span<const int64_t> list, const berth_list_signature& signature) {
  const bool has_length = signature.length == 0 ? list.size() <= BERTH_MAX_VIEW_RANK
                                                : list.empty() || list.size() == signature.length;
  return has_length && std::ranges::all_of(list, [&](int64_t value) {
           return value >= signature.least && value <= INT32_MAX;
         });
}

absl::Status CheckAgainst(const berth_op_signature& op, const Command& command,
                          const RegionSizes& regions) {
  if (command.operands.size() != OperandsOf(op).size() ||
      command.attributes.size() != AttributesOf(op).size()) {
    return Invalid("it takes ", OperandsOf(op).size(), " operands and ", AttributesOf(op).size(),
                   " attributes, not ", command.operands.size(), " and ",
                   command.attributes.size());
  }
  if (command.lists.size() != ListsOf(op).size())
    return Invalid("it takes ", ListsOf(op).size(), " lists, not ", command.lists.size());
  for (size_t i = 0; i < command.operands.size(); ++i) {
    const absl::Status status = CheckOperand(command.operands[i], op.operands[i], regions);
    if (!status.ok()) return Annotate(status, absl::StrCat("operand ", op.operands[i].name));
  }
  for (size_t i = 0; i < command.attributes.size(); ++i) {
    if (!FitsKind(command.attributes[i], op.attributes[i].kind))
      return Invalid("attribute ", op.attributes[i].name, " cannot be ", command.attributes[i]);
  }
  for (size_t i = 0; i < command.lists.size(); ++i) {
    if (FitsList(command.lists[i], op.lists[i])) continue;
    return Invalid("list ", op.lists[i].name,
                   " has a wrong length, or a value that is out of range");
  }
  BERTH_RETURN_IF_ERROR(CheckShapes(command));
  return CheckRelations(command, op);
}

template <typename Signature>
std::span<const Signature> Named(std::span<const Signature> all) {
  return {all.begin(), std::ranges::find(all, nullptr, &Signature::name)};
}

}  // namespace

Command Completed(Command command) {
  const berth_op_signature* op = berth_find_op(command.op);
  if (op == nullptr) return command;
  command.operands.resize(std::max(command.operands.size(), OperandsOf(*op).size()));
  command.lists.resize(std::max(command.lists.size(), ListsOf(*op).size()));
  for (size_t i = command.attributes.size();
       i < AttributesOf(*op).size() && op->attributes[i].has_default; ++i)
    command.attributes.push_back(op->attributes[i].default_value);
  return command;
}

Command Abridged(Command command) {
  const berth_op_signature* op = berth_find_op(command.op);
  if (op == nullptr) return command;
  while (!command.operands.empty() && !command.has(command.operands.size() - 1))
    command.operands.pop_back();
  while (!command.lists.empty() && command.lists.back().empty()) command.lists.pop_back();
  while (!command.attributes.empty() && command.attributes.size() <= AttributesOf(*op).size()) {
    const berth_attribute_signature& last = op->attributes[command.attributes.size() - 1];
    if (!last.has_default || command.attributes.back() != last.default_value) break;
    command.attributes.pop_back();
  }
  return command;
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

std::span<const berth_list_signature> ListsOf(const berth_op_signature& op) {
  return Named<berth_list_signature>(op.lists);
}

uint32_t TypesOf(const berth_operand_signature& operand) {
  if (operand.types != 0) return operand.types;
  if (operand.role == BERTH_ROLE_INDICES) return BERTH_TYPE_BIT(BERTH_TYPE_I32);
  uint32_t types = BERTH_TYPE_BIT(BERTH_TYPE_F32);
  if (operand.role == BERTH_ROLE_KV) types |= BERTH_TYPE_BIT(BERTH_TYPE_Q8_0);
  for (const ElementType& type : ElementTypes()) {
    if ((operand.role == BERTH_ROLE_WEIGHTS && type.holds_weights) ||
        (HoldsKv(operand.role) && type.holds_kv))
      types |= BERTH_TYPE_BIT(type.id);
  }
  return types;
}

uint32_t ResultMask(uint32_t op) {
  uint32_t mask = 0;
  for (uint32_t bit = 1; const berth_operand_signature& operand : OperandsOf(*berth_find_op(op))) {
    if (operand.role == BERTH_ROLE_RESULT) mask |= bit;
    bit <<= 1;
  }
  return mask;
}

bool HasRowCount(uint32_t op) {
  return berth_find_op(op)->operands[BERTH_ROW_COUNT].role != BERTH_ROLE_NONE;
}

bool UsesKv(uint32_t op) {
  return std::ranges::any_of(berth_find_op(op)->operands, HoldsKv, &berth_operand_signature::role);
}

size_t ResultIndex(uint32_t op) { return std::bit_width(ResultMask(op)) - 1; }

std::string DescribeAttribute(const berth_attribute_signature& attribute, double value) {
  if (!FitsKind(value, attribute.kind)) return absl::StrCat(value);
  if (attribute.kind == BERTH_ATTRIBUTE_ACTIVATION)
    return std::string(kActivationNames[static_cast<size_t>(value)]);
  if (attribute.kind == BERTH_ATTRIBUTE_REDUCTION)
    return std::string(kReductionNames[static_cast<size_t>(value)]);
  if (attribute.kind == BERTH_ATTRIBUTE_FUNCTION)
    return berth_find_function(static_cast<uint32_t>(value))->name;
  return attribute.kind == BERTH_ATTRIBUTE_OFFSET ? absl::StrCat(static_cast<int64_t>(value))
                                                  : absl::StrCat(value);
}

std::vector<uint32_t> KernelTypesOf(uint32_t op) {
  uint32_t mask = BERTH_TYPE_BIT(BERTH_TYPE_F32);
  for (const berth_operand_signature& operand : OperandsOf(*berth_find_op(op))) {
    if (ChoosesKernel(operand.role)) mask |= TypesOf(operand);
  }
  std::vector<uint32_t> types;
  for (const ElementType& type : ElementTypes()) {
    if ((mask & BERTH_TYPE_BIT(type.id)) != 0) types.push_back(type.id);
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
    if (ChoosesKernel(op.operands[i].role)) return command.tensor(i).type;
  }
  return BERTH_TYPE_F32;
}

bool HasQuantizedKv(uint32_t op, uint32_t type) { return UsesKv(op) && type == BERTH_TYPE_Q8_0; }

bool IsOriginal(const Command& command) {
  if (HasQuantizedKv(command.op, KernelType(command))) return false;
  if (command.op > BERTH_LAST_ORIGINAL_OP || KernelType(command) > BERTH_TYPE_Q6_K) return false;
  // Each of those ops began with no list, no default, and a result as its last operand.
  const Command sent = Abridged(command);
  return sent.lists.empty() && sent.operands.size() == ResultIndex(sent.op) + 1 &&
         (sent.attributes.empty() ||
          !berth_find_op(sent.op)->attributes[sent.attributes.size() - 1].has_default);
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
    const berth_attribute_signature& attribute = op.attributes[i];
    if (attribute.has_default && command.attributes[i] == attribute.default_value) continue;
    absl::StrAppend(&text, " ", attribute.name, "=",
                    DescribeAttribute(attribute, command.attributes[i]));
  }
  for (size_t i = 0; i < command.lists.size(); ++i) {
    if (command.lists[i].empty()) continue;
    absl::StrAppend(&text, " ", op.lists[i].name, "=[", absl::StrJoin(command.lists[i], ","), "]");
  }
  return text;
}

}  // namespace berth
