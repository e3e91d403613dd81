// Cuts long work into several submissions.

#ifndef BERTH_DRIVER_SHIM_GPU_SUBMISSIONS_H_
#define BERTH_DRIVER_SHIM_GPU_SUBMISSIONS_H_

#include "driver_shim/gpu/device.h"

namespace berth::gpu {

// At least one piece. Each has at most that many operations, or else a single dispatch that has.
std::vector<Work> CutWork(Work work, double most_operations);

// One recording that submits each piece in turn. They have been compiled.
absl::StatusOr<std::unique_ptr<Recording>> RecordPieces(Device& device,
                                                        std::span<const Work> pieces);

}  // namespace berth::gpu

#endif  // BERTH_DRIVER_SHIM_GPU_SUBMISSIONS_H_
