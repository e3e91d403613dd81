#include "base/listener.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/posix.h"
#include "base/utf8.h"

namespace berth {

sockaddr_un UnixAddress(std::string_view name) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  name.copy(address.sun_path, sizeof(address.sun_path) - 1);
  return address;
}

std::optional<std::string> DescribeListener(std::string_view name) {
  const sockaddr_un address = UnixAddress(name);
  const int probe = NewNonBlockingSocket(AF_UNIX);
  const absl::Cleanup close_probe = [&] { close(probe); };
  // EAGAIN comes from a listener whose backlog is full.
  if (connect(probe, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 &&
      errno != EAGAIN) {
    return std::nullopt;
  }
#ifdef __APPLE__
  pid_t pid = 0;
  socklen_t size = sizeof(pid);
  return getsockopt(probe, SOL_LOCAL, LOCAL_PEERPID, &pid, &size) == 0
             ? absl::StrCat("process ", pid)
             : "another process";
#else
  ucred peer = {};
  socklen_t size = sizeof(peer);
  if (getsockopt(probe, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.pid <= 0)
    return "another process";
  std::string program;
  std::getline(std::ifstream(absl::StrCat("/proc/", peer.pid, "/comm")), program);
  return absl::StrCat("process ", peer.pid, " (", Printable(program), ", user ", peer.uid, ")");
#endif
}

}  // namespace berth
