// Cases for the ops that keep state in BERTH_SPACE_STATE. random_case.h is their entry point.

#ifndef BERTH_KERNELS_STATE_CASE_H_
#define BERTH_KERNELS_STATE_CASE_H_

#include "kernels/op_case.h"

namespace berth {

inline bool IsStateOp(uint32_t op) { return UsesKv(op) && !HasRowCount(op); }

// Appends commands that write state, and then one of `op` that reads it. For store_entries that is
// a latent_attention. A recurrent op comes twice, and the second goes on from the first's slots.
// The seed chooses among the optional operands and flags.
void AddStateCommands(OpCase& op_case, uint32_t op, uint32_t type, Letters letters, uint32_t seed);

// Gives those commands new positions, pages, slots and selections. The first lane is full.
void DrawStateInputs(OpCase& op_case);

// Has each recurrent command keep its state in one slot, so that it can run a row at a time.
void ScanInOneSlot(OpCase& op_case);

}  // namespace berth

#endif  // BERTH_KERNELS_STATE_CASE_H_
