// Turns commands into runs of the GPU kernels, the same for every API: the entry point of
// kernels/gpu.

#ifndef BERTH_KERNELS_GPU_DISPATCH_H_
#define BERTH_KERNELS_GPU_DISPATCH_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/command.h"
#include "kernels/gpu/shared.h"

namespace berth::gpu {

// It must see all that the one before it wrote.
struct Dispatch {
  uint32_t groups() const { return arguments.numbers[kGroups]; }

  size_t entry;  // Of kEntries.
  Arguments arguments;
};

// What suits a device. Results are right whatever it says.
struct Tuning {
  uint32_t subgroup_size = 32;
  uint32_t busy_groups = 512;  // How many workgroups it takes to fill the device.
};

struct Bindings {
  absl::FunctionRef<uint64_t(const berth_operand&)> address_of;  // Of one that is present.
  uint64_t scratch = 0;
  uint32_t kv_page_count = 0;
};

// All but the collectives.
bool HasKernel(uint32_t op);

// The rest need a command that passes CheckCommand(), and the last two one that passes this.
absl::Status CheckLimits(const Command& command);
uint64_t ScratchBytes(const Command& command, const Tuning& tuning);
void AppendDispatches(const Command& command, const Bindings& bindings, const Tuning& tuning,
                      std::vector<Dispatch>& dispatches);

// Has the device add the number of dispatches to the word at `counter`: after each long one, so
// that a long job shows progress, and at the end.
void CountOnDevice(uint64_t counter, std::span<Dispatch> dispatches);

}  // namespace berth::gpu

#endif  // BERTH_KERNELS_GPU_DISPATCH_H_
