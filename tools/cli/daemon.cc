#include "tools/cli/daemon.h"

#include <semaphore.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "absl/time/clock.h"
#include "base/descriptor.h"
#include "base/host.h"
#include "base/listener.h"

namespace berth::cli {
namespace {

sem_t signalled;
std::atomic<bool> must_stop = false;

}  // namespace

void CatchSignals(bool reloads) {
  sem_init(&signalled, 0, 0);
  struct sigaction action = {};
  action.sa_handler = [](int signal) {
    if (signal != SIGHUP) must_stop = true;
    sem_post(&signalled);
  };
  action.sa_flags = SA_RESTART;
  if (reloads) sigaction(SIGHUP, &action, nullptr);
  action.sa_flags |= SA_RESETHAND;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads must not end the server.
}

Signal AwaitSignal(std::chrono::milliseconds patience) {
  const timespec deadline = absl::ToTimespec(absl::Now() + absl::FromChrono(patience));
  const bool has_come = !must_stop && sem_timedwait(&signalled, &deadline) == 0;
  return must_stop ? Signal::kStop : has_come ? Signal::kReload : Signal::kNone;
}

void AllowManyConnections() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65536));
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
