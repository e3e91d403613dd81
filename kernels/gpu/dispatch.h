// Turns commands into runs of the GPU kernels, the same for every API: the entry point of
// kernels/gpu.

#ifndef BERTH_KERNELS_GPU_DISPATCH_H_
#define BERTH_KERNELS_GPU_DISPATCH_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/command.h"
#include "kernels/gpu/shared.h"
#include "kernels/regions.h"

namespace berth::gpu {

using TableRow = std::array<uint32_t, 4>;

// It must see all that the one before it wrote.
struct Dispatch {
  uint32_t groups() const { return arguments.numbers[kGroups]; }

  size_t entry;  // Of kEntries.
  Arguments arguments;
  // Numbers for which the arguments have no room. See JoinTables().
  std::vector<TableRow> table;
  double operations = 0;  // A bound on its multiplies and adds, for those that have many.
  // Of a collective: the size of the operand that each peer reads, which is address 1.
  uint64_t shared_bytes = 0;
};

// What suits a device.
struct Tuning {
  uint32_t subgroup_size = 32;
  uint32_t busy_groups = 512;  // How many workgroups it takes to fill the device.
  // A general op that would loop more often in one thread is refused.
  uint64_t iteration_limit = UINT64_MAX;
  bool has_links = false;  // Without them, collectives are refused.
};

struct Bindings {
  absl::FunctionRef<uint64_t(const berth_operand&)> address_of;  // Of one that is present.
  uint64_t scratch = 0;
  PageCounts kv_page_counts;
};

// Whether the table of kernels has the op, for such a device.
bool HasKernel(uint32_t op, const Tuning& tuning);

// The index in kEntries, or their number if there is none such.
size_t FindEntry(std::string_view kernel, uint32_t type);

// These two need a command that passes CheckCommand(), but for its locations. They give
// kUnimplemented, with the reason, if there is no kernel for it or it is beyond a kernel's limits.
// The first returns the bytes that the command needs at Bindings::scratch.
absl::StatusOr<uint64_t> MeasureScratch(const Command& command, const Tuning& tuning);
absl::Status AppendDispatches(const Command& command, const Bindings& bindings,
                              const Tuning& tuning, std::vector<Dispatch>& dispatches);

// Before dispatches run, the caller copies these rows to the device, and gives PointToTables()
// their address, which is aligned to 16 bytes.
std::vector<TableRow> JoinTables(std::span<const Dispatch> dispatches);
void PointToTables(uint64_t address, std::span<Dispatch> dispatches);

// Has the device add the number of dispatches to the word at `counter`: after each long one, so
// that a long job shows progress, and at the end.
void CountOnDevice(uint64_t counter, std::span<Dispatch> dispatches);

}  // namespace berth::gpu

#endif  // BERTH_KERNELS_GPU_DISPATCH_H_
