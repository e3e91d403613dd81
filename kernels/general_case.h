// Random commands of the general ops. Use them through random_case.h.

#ifndef BERTH_KERNELS_GENERAL_CASE_H_
#define BERTH_KERNELS_GENERAL_CASE_H_

#include <cstdint>

#include "kernels/op_case.h"

namespace berth {

// Whether general_case.cc has a recipe for the op. Those ops work on whole arrays, with no row
// count.
bool IsGeneralOp(uint32_t op);

// Appends a command with random shapes, lists, optional operands and data. Some of its arrays are
// constants. `type` is for its weights. Any 90 consecutive variants cover every function, type
// and flag that the op has.
void AddGeneralCommand(OpCase& op_case, uint32_t op, uint32_t type, uint32_t variant);

// Gives new data to the command's inputs, and with `parameters` to its parameters and constants
// too. Reals are on a grid that keeps sums of products exact, even in bf16.
void DrawGeneralInputs(OpCase& op_case, const Command& command, bool parameters);

}  // namespace berth

#endif  // BERTH_KERNELS_GENERAL_CASE_H_
