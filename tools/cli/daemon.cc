#include "tools/cli/daemon.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "base/descriptor.h"
#include "base/host.h"
#include "base/listener.h"
#include "base/posix.h"

namespace berth::cli {
namespace {

const Bell* signalled = nullptr;  // A handler may need it until the process ends.
std::atomic<bool> must_stop = false;

}  // namespace

void CatchSignals() {
  signalled = new Bell;
  struct sigaction action = {};
  action.sa_handler = [](int signal) {
    if (signal != SIGHUP) must_stop = true;
    signalled->Ring();
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGHUP, &action, nullptr);
  action.sa_flags |= SA_RESETHAND;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads must not end the server.
}

Signal AwaitSignal(std::chrono::milliseconds patience) {
  pollfd watched = {signalled->descriptor(), POLLIN};
  const bool has_come = !must_stop && poll(&watched, 1, static_cast<int>(patience.count())) > 0;
  if (has_come) signalled->Answer();
  return must_stop ? Signal::kStop : has_come ? Signal::kReload : Signal::kNone;
}

void RaiseDescriptorLimit() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 1 << 20));
  setrlimit(RLIMIT_NOFILE, &files);
}

void NotifyReady() {
  std::string name = EnvironmentVariable("NOTIFY_SOCKET").value_or("");
  if (name.empty() || name.size() >= sizeof(sockaddr_un::sun_path)) return;
  if (name[0] == '@') name[0] = '\0';
  const sockaddr_un address = UnixAddress(name);
  const Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const std::string message = "READY=1";
  sendto(socket.get(), message.data(), message.size(), 0,
         reinterpret_cast<const sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + name.size());
}

}  // namespace berth::cli
