#ifndef BERTH_DRIVER_SHIM_WORKER_SUPERVISOR_H_
#define BERTH_DRIVER_SHIM_WORKER_SUPERVISOR_H_

#include <chrono>
#include <cstdint>
#include <memory>

#include "base/mutex.h"
#include "driver_shim/worker/process.h"

namespace berth::worker {

// One worker through all of its lives: it starts the process, replaces it after a fault, and parks
// it, which leaves no process, while its cards are out of service. Thread-safe.
class Supervisor {
 public:
  struct Life {
    std::shared_ptr<Process> process;  // Null while the worker is parked.
    uint64_t number = 0;               // Rises with each process.
    uint64_t restarts = 0;             // How many of those a Restart() has started.
  };

  // Each process is sent `open_request`. `first` may be a process that has had it, or null.
  Supervisor(Process::Settings settings, Message open_request, std::shared_ptr<Process> first)
      : settings_(std::move(settings)),
        open_request_(std::move(open_request)),
        life_{std::move(first)} {}
  // Closes the driver.
  ~Supervisor();

  // The process, which may be dead. A parked worker is started first, and that can fail.
  absl::StatusOr<std::shared_ptr<Process>> Use();
  // This does not count as a use.
  Life Peek();

  // Replaces the process once it has exited, since until then it may hold the device. A later
  // call ends this one, which may be stuck in the driver's open().
  absl::Status Restart();
  // Stops the process, unless somebody holds it or has lately used it.
  void ParkIfUnused();
  // See driver_shim/interrupt.h.
  void Interrupt();

 private:
  absl::Status Replace(bool is_restart);

  const Process::Settings settings_;
  const Message open_request_;

  Mutex parking_mutex_;  // Held to park and to wake. It is taken before mutex_.
  Mutex mutex_;          // Never held while a process is awaited.
  Life life_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Process> successor_ ABSL_GUARDED_BY(mutex_);  // While it is being opened.
  std::chrono::steady_clock::time_point last_use_ ABSL_GUARDED_BY(mutex_);
  bool is_interrupted_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace berth::worker

#endif  // BERTH_DRIVER_SHIM_WORKER_SUPERVISOR_H_
