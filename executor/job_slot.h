#ifndef BERTH_EXECUTOR_JOB_SLOT_H_
#define BERTH_EXECUTOR_JOB_SLOT_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/mapping.h"
#include "executor/chip_image.h"
#include "executor/segment_hook.h"
#include "executor/urgency.h"
#include "executor/watchdog.h"

namespace berth {

// Shared by a model's slots, so that a thread that awaits one hears of the others too.
struct SlotSignal {
  std::mutex mutex;
  std::condition_variable changed;
  bool is_set = false;
};

// How long the commands took that one chip ran in one segment of a job.
struct StreamTimes {
  SegmentHook::Position position;
  int chip = 0;  // The logical one.
  std::vector<uint64_t> command_ns;
};

// The buffers of one job, on the host and on each chip, and the plans that are bound
// to them. From Submit() until the completion arrives, they are the device's alone.
//
// One thread uses it. Wake(), Interrupt() and in_use_by_device() may come from any.
class JobSlot final : private CompletionListener {
 public:
  // The arguments must outlive the slot. `hook` may be null.
  static absl::StatusOr<std::unique_ptr<JobSlot>> Create(const manifest::Manifest& manifest,
                                                         std::span<const ChipImage> chips,
                                                         SegmentHook* hook,
                                                         std::shared_ptr<SlotSignal> signal);
  // The device must not be using it: it has been reset, or its driver closed.
  ~JobSlot();

  // Starts a job of this program and returns its input region, as zeros. Its outputs
  // are filled with NaNs: nothing of the last job stays, and an output that
  // never arrives shows. The slot must not be quarantined.
  MutableBytes Prepare(int program);

  // Who times the commands. Without the driver's help, a segment must have one command for each
  // chip, and that gets the segment's time.
  enum class Timer { kDriver, kSegments };
  // Until the next Prepare(), adds the times of each segment to `times`. If the driver cannot give
  // them, the job is refused with kUnimplemented.
  void TimeCommands(Timer timer, std::vector<StreamTimes>& times);

  // Hands the job to the driver. A refusal ends it at once.
  void Submit();

  // Returns whether the job has ended, after waiting for a short while at most. It
  // submits each further segment. `timeout` is how long a chip may show no progress.
  // A timeout or an interruption quarantines the slot for good.
  bool Await(std::chrono::milliseconds timeout);

  // Submits the next segment if it is due. It neither waits nor ends the job.
  void Poll();

  // Once the job has ended, these two say how and when.
  const std::optional<JobFailure>& failure() const { return failure_; }
  Time ended() const { return ended_; }

  // These three are valid from a job's success until the next Prepare(). So is the output of a job
  // that failed with kNotFinite, in which results that never arrived are NaNs.
  MutableBytes output() const;
  const std::vector<SegmentSpan>& spans() const { return spans_; }  // Empty if it had one segment.
  const Completion& times() const { return times_; }

  // These two act on the present Await(), or else on the next.
  void Wake();       // It returns early.
  void Interrupt();  // It gives up on a job that has not completed.

  // Whether the driver has reported one of its jobs twice, since this was last asked.
  bool TakeRepeatedCompletion() { return repeated_completion_.exchange(false); }

  bool in_use_by_device() const;
  // For a job that has been given up: whether its device is done with it, because it is on one of
  // the chips that have been `reset`, or else ends within `patience`.
  bool IsOver(std::span<const std::string> reset, std::chrono::milliseconds patience) const;

 private:
  enum class State {
    kFree,
    kPreparing,    // The host is writing the input.
    kSubmitted,    // The device owns the buffers.
    kQuarantined,  // It may own them still, and nobody waits for it.
  };

  struct Plan {
    std::vector<int> chips;  // The logical ones that have a part in it. They share a driver.
    DriverObject<berth_plan> handle;
  };

  JobSlot(const manifest::Manifest& manifest, std::span<const ChipImage> chips, SegmentHook* hook,
          std::shared_ptr<SlotSignal> signal, Mapping host)
      : manifest_(manifest),
        chips_(chips),
        hook_(hook),
        signal_(std::move(signal)),
        host_(std::move(host)) {}

  const Plan& plan() const { return plans_[position_.program][position_.segment]; }
  Driver& driver(int chip) const { return *chips_[chip].chip.driver; }
  absl::Status CreatePlans();
  PlanPart PartFor(const manifest::Program& program, int segment, int chip) const;
  // These four return whether the job has ended.
  bool GoTo(SegmentHook::Position next, JobFailure::Kind if_refused);
  bool Complete(std::unique_lock<std::mutex>& lock);
  bool Quarantine(JobFailure failure, std::unique_lock<std::mutex>& lock);
  bool Fail(JobFailure failure);
  absl::Status SubmitSegment();
  absl::Status CollectTimes(const Completion& completion);
  std::vector<std::string> StuckChips();
  void OnCompletion(Completion completion) override;
  void OnRepeatedCompletion() override { repeated_completion_ = true; }

  const manifest::Manifest& manifest_;
  std::span<const ChipImage> chips_;
  SegmentHook* const hook_;
  const std::shared_ptr<SlotSignal> signal_;
  // In the order of creation, so that they are released in the right one.
  Mapping host_;  // The input region, and then the output region.
  std::vector<DriverObject<berth_host_memory>> registrations_;  // By chip.
  std::vector<DriverObject<berth_memory>> buffers_;             // By chip.
  std::vector<std::vector<Plan>> plans_;                        // By program and segment.

  SegmentHook::Position position_;
  Timer timer_ = Timer::kDriver;
  std::vector<StreamTimes>* stream_times_ = nullptr;
  Time segment_submitted_;
  std::vector<SegmentSpan> spans_;
  Completion times_;
  std::optional<JobFailure> failure_;
  Time ended_;
  std::vector<Watchdog> watchdogs_;  // By chip.
  std::optional<Time> next_look_;
  std::atomic<bool> repeated_completion_ = false;

  // The rest is guarded by the signal's mutex.
  State state_ = State::kFree;
  std::optional<Completion> completion_;
  Time completed_;
  bool has_more_segments_ = false;
  bool interrupted_ = false;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_JOB_SLOT_H_
