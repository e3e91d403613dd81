// Cases for every op, with odd shapes and with indices that mean something. The CPU
// kernels' tests and the conformance suite share them.

#ifndef BERTH_KERNELS_RANDOM_CASE_H_
#define BERTH_KERNELS_RANDOM_CASE_H_

#include <cstdint>
#include <vector>

#include "kernels/op_case.h"

namespace berth {

inline constexpr uint32_t kCasePageCount = 40;

// The op's command, with its data drawn. Both of the KV ops give store_kv, and then
// paged_attention on its results. The ops of state_case.h come with those that fill their state. A
// general op ignores `letters`, and draws its shapes.
OpCase CaseOf(uint32_t op, uint32_t type, const Letters& letters, uint32_t seed);

// CaseOf() in a random shape, which may have a row count and may lack optional operands.
// A general op has three commands that share nothing, and any 30 consecutive seeds cover all its
// functions, types and flags.
OpCase RandomCase(uint32_t op, uint32_t type, uint32_t seed);

// RandomCase() of paged_attention, with a window, sinks or both.
OpCase WindowCase(uint32_t type, uint32_t seed);

// Gives the commands new values, ids, masks, lengths, pages and row counts, and makes
// their results NaNs again. Dies for an op that has not been given a way to.
void Redraw(OpCase& op_case);

// Whether a row's result depends on no later row, so that these two apply.
bool HasIndependentRows(uint32_t op);
// One lane of many rows, with values that every rounding changes.
OpCase RowsCase(uint32_t op, uint32_t type);
// The commands of a RowsCase(), for one row after another.
std::vector<Command> RowByRow(const std::vector<Command>& commands);

}  // namespace berth

#endif  // BERTH_KERNELS_RANDOM_CASE_H_
