#include "runtime/device_lock.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "base/listener.h"
#include "base/status.h"

namespace berth {

DeviceLock::DeviceLock()
    : descriptor_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {}

DeviceLock::~DeviceLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<DeviceLock> DeviceLock::Take(std::string_view hardware_id) {
  // A name that starts with a NUL is abstract.
  const std::string name = absl::StrCat(std::string(1, '\0'), "berth/device/", hardware_id);
  const sockaddr_un address = UnixAddress(name);
  DeviceLock lock;
  if (bind(lock.descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
      listen(lock.descriptor_, SOMAXCONN) == 0) {
    return lock;
  }
  if (errno != EADDRINUSE) return absl::ErrnoToStatus(errno, "cannot lock it");
  return Error(absl::StatusCode::kFailedPrecondition, "it is held by ",
               DescribeListener(name).value_or("another process"),
               ". Stop that process, or send it your requests.");
}

}  // namespace berth
