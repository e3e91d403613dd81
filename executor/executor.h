#ifndef BERTH_EXECUTOR_EXECUTOR_H_
#define BERTH_EXECUTOR_EXECUTOR_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "executor/pipeline.h"
#include "executor/probe_pacer.h"

namespace berth {

// Runs one model's requests on a thread of its own.
//
// Requests live here and not on a chip. The model's residence can be taken away and
// another attached, after a reset or on other chips, and the requests go on from
// their last delivered token. Meanwhile they wait, and more are accepted.
//
// Thread-safe, except that only one thread at a time may attach and detach.
class Executor {
 public:
  // The functions in it run on the executor's thread, and must not wait for it.
  struct Options {
    size_t max_requests = 0;
    std::chrono::milliseconds queue_timeout{};
    Pipeline::Options pipeline;
    // After a fault, the executor runs nothing until its residence has been replaced.
    std::function<void()> on_fault;
    std::function<void()> on_idle;  // See NotifyWhenIdle().
    // The share of its time on the chips that goes to probes while it is busy. 0: none.
    double probe_share = 0;
    // A reader gets output only once a later probe has passed. Else that output is computed again.
    bool holds_answers = false;
    // Comes before `on_fault` if the golden failed. It hears when the golden last passed.
    std::function<void(const JobFailure&, Time last_passed)> on_failed_probe;
    // The models of one group share that group's time on a chip.
    std::string turn_group;
    // These two are for a model with other replicas. While this one is suspect or leaving, and has
    // a standby, `hand_over` gets its requests, and leaves in the list those that it could not
    // place.
    std::function<bool()> has_standby;
    std::function<void(std::vector<Request>&)> hand_over;
  };

  struct Load : Scheduler::Load {
    size_t jobs_in_flight = 0;
    size_t job_slots = 0;  // Those that it may use now.
    uint64_t probes = 0;   // These two only grow, and count the probes that passed.
    Duration probe_time{};
    // It is off its chips or has a fault, or with other replicas has just had a job that was late.
    bool is_suspect = false;
  };

  // `turns` is shared by all executors of the node, and must outlive them.
  Executor(std::unique_ptr<Scheduler> scheduler, ChipTurns& turns, Options options);
  // It must be detached. Requests that are left fail.
  ~Executor();

  // Refuses when `max_requests` are unfinished, and after FailRequests().
  absl::Status Submit(Request request);

  // Takes on a request that another executor of the same calbin has begun, whatever the limit.
  void Adopt(Request request);

  // Whether it should pass its requests to a standby though it is well. See Options::hand_over.
  void SetLeaving(bool is_leaving);

  // The golden must have passed on `residence`. Requests are accepted again.
  void Attach(std::unique_ptr<ResidentModel> residence);

  struct Detached {
    // Null if none was attached. The device may still be using it: even a job that is
    // awaited can time out.
    std::unique_ptr<ResidentModel> residence;
    std::optional<JobFailure> fault;
  };
  // Waits for the jobs in flight to end, or gives them up once `give_up` is requested.
  Detached Detach(const std::stop_token& give_up);

  // Ends all requests with `status`, and refuses new ones with it until Attach().
  void FailRequests(const absl::Status& status);

  // Returns whether all requests had ended before `deadline`.
  bool AwaitIdle(std::chrono::steady_clock::time_point deadline);

  // Has `on_idle` called once, as soon as no request is left.
  void NotifyWhenIdle();

  // Runs the golden once the jobs in flight have ended. A failure is a fault.
  void RequestProbe();
  // The same, and returns whether the golden passed. Null if it could not run, or `give_up` came.
  std::optional<bool> Probe(const std::stop_token& give_up);

  // Runs jobs of the caller's own, which may use KV page 0 and no other. What it returns is a
  // fault.
  using Task = std::function<std::optional<JobFailure>(ResidentModel&)>;
  // Calls `task` on the executor's thread, once the jobs in flight have ended. Requests wait for
  // it. Returns false, and never calls it, if the model is off its chips or `give_up` comes first.
  bool RunBetweenJobs(const Task& task, const std::stop_token& give_up);

  Load load() const;

 private:
  void Run();
  // These need mutex_.
  void TakeRequests();
  // Returns whether it has released the lock meanwhile.
  bool HandOver(std::unique_lock<std::mutex>& lock);
  bool IsSuspect(Time now) const { return residence_ == nullptr || fault_ || now < suspect_until_; }
  void Idle(std::unique_lock<std::mutex>& lock);
  // Runs a probe, a task or the pipeline, with the lock released meanwhile.
  void Work(std::unique_lock<std::mutex>& lock);
  void Wake();
  // Takes note of a probe that began at `start`, and has passed.
  void Trust(Time start);
  void ReportFault(const JobFailure& fault, std::unique_lock<std::mutex>& lock);
  bool CanRun() const { return residence_ != nullptr && !fault_ && !detaching_; }

  const Options options_;
  ChipTurns& turns_;
  const std::shared_ptr<Downtime> downtime_ = std::make_shared<Downtime>();
  // Of the executor's thread.
  const std::unique_ptr<Scheduler> scheduler_;
  Pipeline pipeline_;
  Time next_sweep_;

  mutable std::mutex mutex_;
  std::condition_variable work_;      // Wakes the executor's thread.
  std::condition_variable progress_;  // Wakes those who wait for it.
  // The rest is guarded by mutex_.
  std::vector<Request> inbox_;
  Load load_;
  std::unique_ptr<ResidentModel> residence_;
  std::optional<ChipTurns::Client> turn_client_;  // Set with the residence.
  std::optional<JobFailure> fault_;
  absl::Status refusal_;
  absl::Status pending_failure_;  // For the requests that the scheduler has.
  bool kv_is_lost_ = false;
  bool probe_requested_ = false;
  std::vector<const Task*> tasks_;  // Those that have not begun.
  const Task* running_task_ = nullptr;
  ProbePacer pacer_;
  Time last_passed_;
  Time suspect_until_;
  uint64_t probes_begun_ = 0;
  uint64_t last_passed_probe_ = 0;
  bool notifies_idle_ = false;
  bool is_leaving_ = false;
  bool running_ = false;  // The residence is in use.
  bool detaching_ = false;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_EXECUTOR_H_
