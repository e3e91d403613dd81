// Checks programs and plans, and resolves their addresses. Where hardware would
// run past a buffer, the simulator refuses, so that mistakes above it show.

#ifndef BERTH_SIMULATOR_BINDING_H_
#define BERTH_SIMULATOR_BINDING_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "simulator/objects.h"

namespace berth::sim {

inline constexpr uint64_t kAlignment = 256;

// The size of a parameter or a KV page in the CPU kernels' layout.
absl::StatusOr<uint64_t> MeasureTensor(uint32_t space, const berth_tensor& tensor);

// For a command of a known op.
absl::Status CheckHasKernel(const Command& command);

// Checks every command, and returns the workspace that they need with their scratch.
absl::StatusOr<uint64_t> MeasureWorkspace(const ProgramImage& image, size_t threads);

// The bytes of a span, which must be aligned and inside its allocation.
absl::StatusOr<MutableBytes> Resolve(const berth_span& span);

absl::StatusOr<berth_plan> BindPlan(std::span<const PlanPart> parts);

}  // namespace berth::sim

#endif  // BERTH_SIMULATOR_BINDING_H_
