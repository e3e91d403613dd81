#ifndef BERTH_DRIVER_SHIM_WORKER_SPAWN_H_
#define BERTH_DRIVER_SHIM_WORKER_SPAWN_H_

#include <sys/types.h>

#include <string>

#include "absl/status/statusor.h"
#include "driver_shim/worker/channel.h"

namespace berth::worker {

struct Spawned {
  pid_t pid;  // The caller must reap it.
  Channel control;
};

// Starts the worker `program` for `plugin`. The worker is killed when the calling thread ends.
// Fails with kResourceExhausted if the host is out of descriptors, memory or processes.
absl::StatusOr<Spawned> Spawn(std::string program, std::string plugin);

}  // namespace berth::worker

#endif  // BERTH_DRIVER_SHIM_WORKER_SPAWN_H_
