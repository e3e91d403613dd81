#ifndef BERTH_EXECUTOR_EXPERT_CACHE_H_
#define BERTH_EXECUTOR_EXPERT_CACHE_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/expert_pools.h"
#include "executor/chip_image.h"
#include "executor/segment_hook.h"

namespace berth {

struct ExpertCounters {
  uint64_t resident_bytes = 0;
  uint64_t pinned = 0;
  uint64_t hits = 0;
  uint64_t misses = 0;
  std::vector<uint64_t> uses;  // By layer and then by expert: the rows that chose it.
  std::vector<uint32_t> layer_sizes;
};

// The experts of a model that has a budget for them. It outlasts resets and moves. Thread-safe.
class BudgetedExperts {
 public:
  // `uses` are those of an earlier run, or else empty.
  BudgetedExperts(ExpertPools pools, std::vector<uint64_t> uses);

  // A hook that brings experts to the image as its jobs choose them. It starts with the most
  // used. This object and the arguments must outlive its jobs.
  absl::StatusOr<std::unique_ptr<SegmentHook>> NewCache(const Calbin& calbin,
                                                        const ChipImage& image);

  ExpertCounters counters() const;

 private:
  class Cache;

  const ExpertPools pools_;
  mutable std::mutex mutex_;
  ExpertCounters counters_;  // Guarded by mutex_.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_EXPERT_CACHE_H_
