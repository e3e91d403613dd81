#include "runtime/device_lock.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "absl/strings/escaping.h"
#include "base/listener.h"
#include "base/posix.h"
#include "base/status.h"

namespace berth {

DeviceLock::DeviceLock() : descriptor_(NewNonBlockingSocket(AF_UNIX)) {}

DeviceLock::~DeviceLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<DeviceLock> DeviceLock::Take(std::string_view hardware_id) {
#ifdef __APPLE__
  const std::string name =
      absl::StrCat("/tmp/berth-device-", absl::BytesToHexString(hardware_id.substr(0, 40)));
  if (!DescribeListener(name)) unlink(name.c_str());
#else
  // A name that starts with a NUL is abstract.
  const std::string name = absl::StrCat(std::string(1, '\0'), "berth/device/", hardware_id);
#endif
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
