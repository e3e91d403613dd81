// The kernels behind Execute(). Each computes the first `rows` rows, at least one.

#ifndef BERTH_KERNELS_CPU_OPS_H_
#define BERTH_KERNELS_CPU_OPS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/kernels.h"

namespace berth::cpu {

struct Call {
  const Command& command;
  const Bindings& bindings;
  ThreadPool& pool;
  size_t rows;

  template <typename T = const float>
  T* Find(size_t operand) const {
    return bindings.Find<T>(command, operand);
  }

  // For light work: rows go out in groups that are worth another thread's while.
  template <typename Function>
  void ForEachRow(const Function& function) const {
    constexpr size_t kGroup = 4;
    pool.Run((rows + kGroup - 1) / kGroup, [&](size_t group, size_t /*thread*/) {
      const size_t end = std::min(rows, (group + 1) * kGroup);
      for (size_t row = group * kGroup; row < end; ++row) function(row);
    });
  }
};

void Norm(const Call& call);
void AllReduceNorm(const Call& call);

void Matmul(const Call& call);
uint64_t MatmulScratchBytes(const Command& command, size_t threads);

void StoreKv(const Call& call);
uint64_t StoreKvScratchBytesPerThread(const Command& command);

void PagedAttention(const Call& call);
uint64_t PagedAttentionScratchBytes(const Command& command, size_t threads);

void RotateHeads(const Call& call);
void StoreEntries(const Call& call);

void LatentAttention(const Call& call);
void SelectEntries(const Call& call);
uint64_t EntryScratchBytes(const Command& command, size_t threads);

void CausalConvolution(const Call& call);
void DeltaRule(const Call& call);
uint64_t DeltaRuleScratchBytes(const Command& command, size_t threads);
void PoolBlocks(const Call& call);

void Attention(const Call& call);
uint64_t AttentionScratchBytes(const Command& command, size_t threads);

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_OPS_H_
