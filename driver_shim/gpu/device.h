// What a GPU driver needs of its API. Accounting, checks, queues, faults and resets are done above.
//
// An error that ends a device is FromAbi(BERTH_DEVICE_LOST). One call is made at a time, from any
// thread, except that one Recording::Await() and any Device::Compile() may overlap the others.

#ifndef BERTH_DRIVER_SHIM_GPU_DEVICE_H_
#define BERTH_DRIVER_SHIM_GPU_DEVICE_H_

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "driver_shim/abi.h"
#include "kernels/gpu/dispatch.h"

namespace berth::gpu {

// It goes before its device.
struct Buffer {
  virtual ~Buffer() = default;

  uint64_t address = 0;         // As kernels know it.
  std::byte* mapped = nullptr;  // If the host can reach it. It is coherent.
};

struct Copy {
  const Buffer* from;
  uint64_t from_offset;
  const Buffer* to;
  uint64_t to_offset;
  uint64_t size;
};

// In this order. The copies are to and from host buffers, and only for memory that is not mapped.
struct Work {
  std::vector<Copy> uploads;
  std::vector<Dispatch> dispatches;
  std::vector<Copy> downloads;
};

// Work that can be run again and again, though not twice at once.
class Recording {
 public:
  virtual ~Recording() = default;

  // Its dispatches follow those of all that was submitted before.
  virtual absl::Status Submit() = 0;
  // Whether it has ended. After an error, the device no longer touches its memory.
  virtual absl::StatusOr<bool> Await(std::chrono::milliseconds patience) = 0;
};

class Adapter;

class Device {
 public:
  virtual ~Device() = default;

  // Both read as zeros. The second is always mapped, and is pinned.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size) = 0;
  virtual absl::StatusOr<std::unique_ptr<Buffer>> AllocateOnHost(uint64_t size) = 0;
  // Whether what Allocate() gives is mapped.
  virtual bool is_unified() const = 0;
  virtual absl::Status CopyNow(const Copy& copy) = 0;
  // Lets kernels use the memory of a GPU of the same link group, until either is closed.
  virtual absl::Status Reach(const Adapter& /*peer*/) {
    return absl::UnimplementedError("this GPU has no links");
  }

  // Makes the work's kernels ready, if Open() has not. That may take seconds.
  virtual absl::Status Compile(const Work& /*work*/) { return absl::OkStatus(); }
  // The work has been compiled.
  virtual absl::StatusOr<std::unique_ptr<Recording>> Record(const Work& work) = 0;
};

// A GPU that has been found. Finding it takes nothing of it.
class Adapter {
 public:
  virtual ~Adapter() = default;

  // At most one is open at a time.
  virtual absl::StatusOr<std::unique_ptr<Device>> Open() = 0;
  // Fills in the sensors, the advice and the note. An error is a fault that no job has met. One
  // call may overlap those of any other kind.
  virtual absl::Status Examine(berth_chip_health& /*health*/) { return absl::OkStatus(); }
  // Whether a loss is past what this process can mend.
  virtual bool needs_new_process() const { return false; }

  berth_device_info info = {.numa_node = -1};
  uint64_t memory_bytes = 0;
  uint64_t max_allocation_bytes = 0;
  Tuning tuning;
  int32_t link_group = BERTH_NO_GROUP;
  // Whether it can run the kernels whose names start with "Fast", and whether they gain anything.
  enum class FastKernels { kAbsent, kEmulated, kNative } fast_kernels = FastKernels::kAbsent;
  // The system resets a GPU whose submission takes too long: amdgpu after 2 s. So a plan is cut at
  // this many operations, which the slowest GPUs do in under half a second.
  double most_submission_operations = 200e9;
};

using Adapters = std::vector<std::unique_ptr<Adapter>>;

inline absl::Status Lost(std::string_view why) { return FromAbi(BERTH_DEVICE_LOST, why); }

}  // namespace berth::gpu

#endif  // BERTH_DRIVER_SHIM_GPU_DEVICE_H_
