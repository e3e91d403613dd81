#ifndef BERTH_DRIVER_SHIM_WORKER_PROCESS_H_
#define BERTH_DRIVER_SHIM_WORKER_PROCESS_H_

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "driver_shim/worker/channel.h"
#include "driver_shim/worker/connection.h"

namespace berth::worker {

// One life of a worker process. Thread-safe, and calls from different threads run side by side.
//
// Once the process has died, or has been killed for not answering, all calls fail at once with
// BERTH_DEVICE_LOST. Its jobs fail likewise, but only when it has exited, since until then it may
// touch their memory. A process that is stuck in the kernel may never exit. Only Stop() and the
// last owner wait for that, with no lock held and for `patience` at most.
class Process {
 public:
  struct Settings {
    std::string program;
    std::string plugin;
    // How long a call may go unanswered. Those that open, allocate, compile or reset get 12 times
    // as long. Time for which this process was stopped hardly counts (see timeout.h).
    std::chrono::milliseconds patience;
    std::function<void(const berth_completion&)> report;
  };

  // The last owner to let go stops the process. No completion is reported after that.
  static absl::StatusOr<std::shared_ptr<Process>> Start(const Settings& settings);

  // Kills the process, and returns once it has exited and its jobs have been reported as aborted.
  absl::Status Stop();
  // Makes every blocked call return, killing the process if it has one.
  void Interrupt();

  // Returns the results, or the driver's error.
  absl::StatusOr<Message> Ask(Call call, const Message& request);
  // For a call that takes the bytes `in`, or gives the bytes `out`, through shared memory.
  absl::Status Transfer(Call call, Message request, Bytes in, MutableBytes out);

  // Returns once the completions that the driver gave meanwhile have been reported too.
  absl::Status Reset(uint32_t chip, uint32_t level);

  absl::Status Submit(uint32_t chip, const berth_job& job);

 private:
  explicit Process(Settings settings) : settings_(std::move(settings)) {}

  // These three run on thread_.
  void Run(std::promise<absl::Status> spawned);
  void ForwardCompletions();
  void Reap(pid_t pid);

  absl::StatusOr<ConnectionPool::Lease> Connect();
  absl::StatusOr<Message> Exchange(const Connection& connection, Call call, const Message& request);
  // Returns the first reason that it was ever given.
  absl::Status Kill(const absl::Status& reason);
  void FailJobs() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Close();

  const Settings settings_;
  Channel control_;
  ConnectionPool connections_{control_};
  std::atomic<int> slow_calls_ = 0;  // In progress.
  std::thread thread_;               // It shares the ownership of this object.

  Mutex mutex_;
  CondVar changed_;
  uint64_t completions_forwarded_ ABSL_GUARDED_BY(mutex_) = 0;
  pid_t pid_ ABSL_GUARDED_BY(mutex_) = 0;  // 0 once it has exited.
  absl::Status death_ ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, uint32_t> jobs_
      ABSL_GUARDED_BY(mutex_);  // In flight, each with one of its chips.
  bool is_interrupted_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace berth::worker

#endif  // BERTH_DRIVER_SHIM_WORKER_PROCESS_H_
