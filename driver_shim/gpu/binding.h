// Sizes of tensors and programs, and the addresses of a plan.

#ifndef BERTH_DRIVER_SHIM_GPU_BINDING_H_
#define BERTH_DRIVER_SHIM_GPU_BINDING_H_

#include "driver_shim/gpu/objects.h"

namespace berth::gpu {

absl::StatusOr<uint64_t> MeasureTensor(uint32_t space, const berth_tensor& tensor);
// Checks the program, too.
absl::StatusOr<uint64_t> MeasureWorkspace(const ProgramImage& image, const Tuning& tuning);

// These two need the chip's lock.
// Whether the span has at least `needed` bytes, inside memory of this chip that is not stale.
absl::Status CheckSpan(const berth_span& span, const Chip* chip, uint64_t needed = 0);
// Fills in the plan, but for its recording, and returns what to record.
absl::StatusOr<Work> Bind(const PlanPart& part, const Tuning& tuning, berth_plan& plan);

}  // namespace berth::gpu

#endif  // BERTH_DRIVER_SHIM_GPU_BINDING_H_
