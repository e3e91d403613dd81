// A command of the op set: holding one, checking it and printing it.

#ifndef BERTH_KERNELS_COMMAND_H_
#define BERTH_KERNELS_COMMAND_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "abi/op_table.h"
#include "absl/status/status.h"

namespace berth {

// A berth_command that owns its arrays. It has every position of its op's signature, whereas a
// calbin and a driver get it without the defaults at the end: see Completed() and Abridged().
struct Command {
  uint32_t op = 0;
  std::vector<berth_operand> operands;
  std::vector<double> attributes;
  std::vector<std::vector<int64_t>> lists;

  bool has(size_t operand) const { return operands[operand].space != BERTH_SPACE_NONE; }
  const berth_tensor& tensor(size_t operand) const { return operands[operand].tensor; }
  size_t dimension(size_t operand, size_t index) const { return tensor(operand).dimensions[index]; }
};

// These two take any command, and leave one of an unknown op as it is.
Command Completed(Command command);
Command Abridged(Command command);

// The sizes of the spaces that commands address by offset.
struct RegionSizes {
  uint64_t workspace = 0;
  uint64_t input = 0;
  uint64_t output = 0;

  // 0 for a space that is not a region.
  uint64_t of(uint32_t space) const;
};

std::span<const berth_operand_signature> OperandsOf(const berth_op_signature& op);
std::span<const berth_attribute_signature> AttributesOf(const berth_op_signature& op);
std::span<const berth_list_signature> ListsOf(const berth_op_signature& op);

// The BERTH_TYPE_BITs that an operand may have.
uint32_t TypesOf(const berth_operand_signature& operand);

// Of a known op. Bit i is set if it writes operand i.
uint32_t ResultMask(uint32_t op);
// Whether a known op can be told to skip its last rows.
bool HasRowCount(uint32_t op);
// Whether a known op reads or writes what a sequence keeps between jobs.
bool UsesKv(uint32_t op);
// `type` is a KernelType(). The first release had no such kernel.
bool HasQuantizedKv(uint32_t op, uint32_t type);
// Whether the operand's location is a KV id.
inline bool IsKv(const berth_operand& operand) {
  return operand.space == BERTH_SPACE_KV || operand.space == BERTH_SPACE_STATE;
}
// The position of a known op's last result, which for most is the only one.
size_t ResultIndex(uint32_t op);

// By BERTH_ACTIVATION_* value.
std::span<const std::string_view> ActivationNames();

// The name of its value where it has one, and else the number.
std::string DescribeAttribute(const berth_attribute_signature& attribute, double value);

// The types that a known op can have as its KernelType().
std::vector<uint32_t> KernelTypesOf(uint32_t op);

// Proves that the command matches its op's signature, that its accesses by offset
// lie inside their regions, and that no result overlaps another operand. Parameter
// and KV ids are left to the caller, who has the tables.
absl::Status CheckCommand(const Command& command, const RegionSizes& regions);

// The rest need a command that passes CheckCommand().

// The type that decides which kernel runs: see berth_driver_api::supports.
uint32_t KernelType(const Command& command);

// Whether the first release could have sent it to a driver.
bool IsOriginal(const Command& command);

inline bool IsExpertOp(uint32_t op) {
  return op == BERTH_OP_EXPERT_GATED_MATMUL || op == BERTH_OP_EXPERT_MATMUL;
}

// "matmul x=workspace+0:f32[1,576] weight=parameter#3:q8[960,576] ..."
std::string Disassemble(const Command& command);

}  // namespace berth

#endif  // BERTH_KERNELS_COMMAND_H_
