#ifndef BERTH_RUNTIME_DEVICE_LOCK_H_
#define BERTH_RUNTIME_DEVICE_LOCK_H_

#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace berth {

// Makes this process the one owner of a physical device, until the lock is destroyed
// or the process dies. It is an abstract unix socket, so there is no file to go
// stale, it works across users, and its reach is the network namespace.
class DeviceLock {
 public:
  // A refusal names the process that holds the device.
  static absl::StatusOr<DeviceLock> Take(std::string_view hardware_id);

  DeviceLock(DeviceLock&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~DeviceLock();

 private:
  DeviceLock();

  int descriptor_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_DEVICE_LOCK_H_
