// The reference kernels of the ops that keep state in BERTH_SPACE_STATE.

#ifndef BERTH_KERNELS_REFERENCE_STATE_OPS_H_
#define BERTH_KERNELS_REFERENCE_STATE_OPS_H_

#include "absl/functional/function_ref.h"
#include "kernels/reference/general_ops.h"
#include "kernels/regions.h"

namespace berth::reference {

struct State {
  const Regions& regions;
  PageCounts counts;
  // One page of an operand's KV id, row-major.
  absl::FunctionRef<std::span<float>(size_t operand, size_t page)> page;
};

void StoreEntries(const Arrays& arrays, const State& state);
void LatentAttention(const Arrays& arrays, const State& state);
void SelectEntries(const Arrays& arrays, const State& state);
void CausalConvolution(const Arrays& arrays, const State& state);
void DeltaRule(const Arrays& arrays, const State& state);
void PoolBlocks(const Arrays& arrays, const State& state);

}  // namespace berth::reference

#endif  // BERTH_KERNELS_REFERENCE_STATE_OPS_H_
