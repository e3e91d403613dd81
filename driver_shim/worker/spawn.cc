#include "driver_shim/worker/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/posix.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth::worker {

absl::StatusOr<Spawned> Spawn(std::string program, std::string plugin) {
  BERTH_ASSIGN_OR_RETURN(auto control, Channel::CreatePair());
  // A copy above the target, since placing a descriptor on itself would leave it close-on-exec.
  const Channel end(fcntl(control.second.descriptor(), F_DUPFD_CLOEXEC, kControlDescriptor + 1));
  if (end.descriptor() < 0)
    return absl::ErrnoToStatus(errno, "cannot create a socket for a worker");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, end.descriptor(), kControlDescriptor);
  // What a driver prints must not end up in a command's output.
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const std::array<char*, 3> arguments = {program.data(), plugin.data(), nullptr};
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
#ifdef __APPLE__
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_CLOEXEC_DEFAULT);
  posix_spawn_file_actions_addinherit_np(&actions, STDIN_FILENO);
  posix_spawn_file_actions_addinherit_np(&actions, STDERR_FILENO);
#endif
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, program.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == EAGAIN) return absl::ResourceExhaustedError("the host has no room for a process");
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start " + Quoted(program));
  return Spawned{pid, std::move(control.first)};
}

}  // namespace berth::worker
