#ifndef BERTH_EXECUTOR_CHIP_IMAGE_H_
#define BERTH_EXECUTOR_CHIP_IMAGE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "executor/chip.h"
#include "executor/footprint.h"

namespace berth {

// One logical chip of a calbin, in a real chip's memory: parameters, KV pages,
// workspace and programs.
struct ChipImage {
  // Checks each parameter's hash as it is copied.
  static absl::StatusOr<ChipImage> Load(const Calbin& calbin, int logical_chip, const Chip& chip,
                                        const Footprint& footprint, uint32_t kv_pages);

  Chip chip;
  Footprint footprint;
  std::vector<DriverObject<berth_memory>> memory;
  std::vector<std::vector<DriverObject<berth_program>>> programs;  // By program and segment.
  PlanPart bindings;  // All but the program and the job's own buffers.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_CHIP_IMAGE_H_
