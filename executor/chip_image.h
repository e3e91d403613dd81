#ifndef BERTH_EXECUTOR_CHIP_IMAGE_H_
#define BERTH_EXECUTOR_CHIP_IMAGE_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "executor/chip.h"
#include "executor/footprint.h"
#include "executor/weight_cache.h"

namespace berth {

// One logical chip of a calbin, in a real chip's memory: parameters, KV pages,
// workspace and programs.
struct ChipImage {
  // Checks each parameter's hash as it is copied, unless `cache` has them. `cancellation` ends it
  // with kCancelled, between one call to the driver and the next. `copied_bytes` rises by each
  // parameter's size.
  static absl::StatusOr<ChipImage> Load(const Calbin& calbin, int logical_chip, const Chip& chip,
                                        const Footprint& footprint, uint32_t kv_pages,
                                        const std::stop_token& cancellation = {},
                                        std::atomic<uint64_t>* copied_bytes = nullptr,
                                        const WeightCache& cache = {});

  Chip chip;
  Footprint footprint;
  std::vector<DriverObject<berth_memory>> memory;
  std::map<const manifest::Stream*, DriverObject<berth_program>> programs;
  PlanPart bindings;  // All but the program and the job's own buffers.
};

// Writes a tensor whose rows are those of `sections`, one after the other.
absl::Status WriteSections(const Calbin& calbin, std::span<const uint32_t> sections,
                           const berth_tensor& tensor, Driver& driver, const berth_span& to,
                           const std::stop_token& cancellation = {});

}  // namespace berth

#endif  // BERTH_EXECUTOR_CHIP_IMAGE_H_
