#ifndef BERTH_DRIVER_SHIM_WORKER_PROCESS_H_
#define BERTH_DRIVER_SHIM_WORKER_PROCESS_H_

#include <sys/types.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "driver_shim/worker/channel.h"

namespace berth::worker {

// One life of a worker process. Once the process has died, or has been killed for
// not answering, its jobs and all calls fail with BERTH_DEVICE_LOST. Thread-safe.
class Process {
 public:
  struct Settings {
    std::string program;
    std::string plugin;
    std::chrono::milliseconds patience;
    std::function<void(const berth_completion&)> report;
  };

  static absl::StatusOr<std::shared_ptr<Process>> Start(const Settings& settings);
  ~Process() { Stop(); }

  // Kills the process, and returns once its jobs have been reported as aborted.
  void Stop();

  // Returns the results, or the driver's error.
  absl::StatusOr<Message> Ask(Call call, const Message& request);

  // Returns once the completions that the driver gave meanwhile have been reported too.
  absl::Status Reset(uint32_t chip, uint32_t level);

  absl::Status Submit(uint32_t chip, const berth_job& job);

 private:
  explicit Process(Settings settings) : settings_(std::move(settings)) {}
  absl::Status Spawn();
  void ForwardCompletions();
  void Reap();
  // Returns the first reason that it was ever given.
  absl::Status Kill(const absl::Status& reason);

  const Settings settings_;
  Channel completions_;
  std::thread thread_;
  std::once_flag joined_;

  std::mutex call_mutex_;  // Taken before mutex_.
  Channel calls_;          // Guarded by call_mutex_.

  std::mutex mutex_;
  std::condition_variable forwarded_;
  // The rest is guarded by mutex_.
  uint64_t completions_forwarded_ = 0;
  pid_t pid_ = 0;  // 0 once it has been reaped.
  absl::Status death_;
  std::map<uint64_t, uint32_t> jobs_;  // In flight, each with one of its chips.
};

}  // namespace berth::worker

#endif  // BERTH_DRIVER_SHIM_WORKER_PROCESS_H_
