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
#include "executor/urgency.h"
#include "executor/watchdog.h"

namespace berth {

// Why a job gave no valid output.
struct JobFailure {
  enum class Kind {
    kRefused,       // It was never started.
    kFailed,        // Its completion carried an error.
    kTimedOut,      // The device may still be running it.
    kInterrupted,   // So it may here, but it was the host that stopped waiting.
    kWrongNumbers,  // It completed, and its output cannot be right.
    kNotFinite,     // Likewise, and the output holds NaNs or infinities.
  };

  Kind kind;
  absl::Status cause;
  std::vector<std::string> stuck_chips;  // Of a timeout.
};

// The buffers of one job, on the host and on each chip, and the plans that are bound
// to them. From Submit() until the completion arrives, they are the device's alone.
//
// One thread uses it. Wake(), Interrupt() and in_use_by_device() may come from any.
class JobSlot final : private CompletionListener {
 public:
  // The arguments must outlive the slot.
  static absl::StatusOr<std::unique_ptr<JobSlot>> Create(const manifest::Manifest& manifest,
                                                         std::span<const ChipImage> chips);
  // The device must not be using it: it has been reset, or its driver closed.
  ~JobSlot() { driver().Forget(*this); }

  // Starts a job of this program and returns its input region, as zeros. The output
  // region is filled with NaNs: nothing of the last job stays, and an output that
  // never arrives shows. The slot must not be quarantined.
  MutableBytes Prepare(int program);

  // Hands the job to the driver. A refusal ends it at once.
  void Submit();

  // Returns whether the job has ended, after waiting for a short while at most. It
  // submits each further segment. `timeout` is how long a chip may show no progress.
  // A timeout or an interruption quarantines the slot for good.
  bool Await(std::chrono::milliseconds timeout);

  // Once the job has ended, these two say how and when.
  const std::optional<JobFailure>& failure() const { return failure_; }
  Time ended() const { return ended_; }

  // These two are valid from a job's success until the next Prepare().
  Bytes output() const;
  const Completion& times() const { return times_; }

  // These two act on the present Await(), or else on the next.
  void Wake();       // It returns early.
  void Interrupt();  // It gives up on a job that has not completed.

  // Whether the driver has reported one of its jobs twice, since this was last asked.
  bool TakeRepeatedCompletion() { return repeated_completion_.exchange(false); }

  bool in_use_by_device() const;

 private:
  enum class State {
    kFree,
    kPreparing,    // The host is writing the input.
    kSubmitted,    // The device owns the buffers.
    kQuarantined,  // It may own them still, and nobody waits for it.
  };

  JobSlot(const manifest::Manifest& manifest, std::span<const ChipImage> chips, Mapping host)
      : manifest_(manifest), chips_(chips), host_(std::move(host)) {}

  Driver& driver() const { return *chips_[0].chip.driver; }
  absl::Status CreatePlans();
  PlanPart PartFor(int program, int segment, size_t chip) const;
  void SubmitSegment();
  // These two return whether the job has ended.
  bool Complete(const Completion& completion);
  bool Quarantine(JobFailure failure);  // Needs mutex_.
  std::vector<std::string> StuckChips();
  void OnCompletion(Completion completion) override;
  void OnRepeatedCompletion() override { repeated_completion_ = true; }

  const manifest::Manifest& manifest_;
  std::span<const ChipImage> chips_;
  // In the order of creation, so that they are released in the right one.
  Mapping host_;  // The input region, and then the output region.
  std::vector<DriverObject<berth_host_memory>> registrations_;  // By chip.
  std::vector<DriverObject<berth_memory>> buffers_;             // By chip.
  std::vector<std::vector<DriverObject<berth_plan>>> plans_;    // By program and segment.

  int program_ = 0;
  size_t segment_ = 0;
  Completion times_;
  std::optional<JobFailure> failure_;
  Time ended_;
  std::vector<Watchdog> watchdogs_;  // By chip.
  std::optional<Time> next_look_;
  std::atomic<bool> repeated_completion_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // The rest is guarded by mutex_.
  State state_ = State::kFree;
  std::optional<Completion> completion_;
  Time completed_;
  bool woken_ = false;
  bool interrupted_ = false;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_JOB_SLOT_H_
