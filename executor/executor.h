#ifndef BERTH_EXECUTOR_EXECUTOR_H_
#define BERTH_EXECUTOR_EXECUTOR_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "executor/resident_model.h"
#include "executor/scheduler.h"

namespace berth {

// One job that ran, whatever came of it.
struct JobRecord {
  using Clock = std::chrono::steady_clock;

  Scheduler::Job job;
  uint64_t generation = 0;
  Clock::time_point submitted;
  Clock::time_point completed;
  Clock::time_point delivered;  // After sampling.
  Completion times;             // With the job's status.
};

// Runs one model's requests on a thread of its own, one job at a time.
//
// Requests live here and not on a chip. The model's residence can be taken away and
// another attached, after a reset or on other chips, and the requests go on from
// their last delivered token. Meanwhile they wait, and more are accepted.
//
// Thread-safe, except that only one thread at a time may attach and detach.
class Executor {
 public:
  static constexpr size_t kMaxRequests = 1024;

  struct Options {
    std::chrono::milliseconds watchdog{};
    // These two run on the executor's thread, and must not wait for it. After a
    // fault, the executor runs nothing until its residence has been replaced.
    std::function<void()> on_fault;
    std::function<void(const JobRecord&)> on_job;
  };

  Executor(std::unique_ptr<Scheduler> scheduler, Options options);
  // It must be detached. Requests that are left fail.
  ~Executor();

  // Refuses when kMaxRequests are unfinished, and after FailRequests().
  absl::Status Submit(Request request);

  // The golden must have passed on `residence`. Requests are accepted again.
  void Attach(std::unique_ptr<ResidentModel> residence);

  enum class Job { kAwait, kAbandon };
  struct Detached {
    // Null if none was attached. The device may still be using it: even a job that is
    // awaited can time out.
    std::unique_ptr<ResidentModel> residence;
    std::optional<JobFailure> fault;
  };
  Detached Detach(Job in_flight);

  // Ends all requests with `status`, and refuses new ones with it until Attach().
  void FailRequests(const absl::Status& status);

  // Returns whether all requests had ended before `deadline`.
  bool AwaitIdle(std::chrono::steady_clock::time_point deadline);

  // Runs the golden before the next job. A failure is a fault.
  void RequestProbe();

  // Whether it has stopped at a fault, which Detach() will hand over.
  bool has_fault() const;
  Scheduler::Load load() const;

 private:
  void Run();
  // These need mutex_.
  void TakeRequests();
  bool CanRun() const { return residence_ != nullptr && !fault_ && !detaching_; }

  // These run with mutex_ released, and return a fault if they meet one.
  std::optional<JobFailure> RunJob(const Scheduler::Job& job, ResidentModel& residence);
  std::optional<JobFailure> Absorb(const JobFailure& failure, ResidentModel& residence);

  const Options options_;
  // Of the executor's thread.
  std::unique_ptr<Scheduler> scheduler_;
  int refusals_in_a_row_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable work_;      // Wakes the executor's thread.
  std::condition_variable progress_;  // Wakes those who wait for it.
  // The rest is guarded by mutex_.
  std::vector<Request> inbox_;
  Scheduler::Load load_;
  std::unique_ptr<ResidentModel> residence_;
  std::optional<JobFailure> fault_;
  absl::Status refusal_;
  absl::Status pending_failure_;  // For the requests that the scheduler has.
  bool kv_is_lost_ = false;
  bool probe_requested_ = false;
  bool running_ = false;  // The residence is in use, with mutex_ released.
  bool detaching_ = false;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_EXECUTOR_H_
