#ifndef BERTH_EXECUTOR_ASSISTANCE_H_
#define BERTH_EXECUTOR_ASSISTANCE_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "calbin/assisted.h"
#include "executor/resident_model.h"

namespace berth {

struct AssistCounters {
  uint32_t percent = 0;  // 0 while the helper is not used.
  std::string reason;
  uint64_t chunks = 0;
  uint64_t failed_chunks = 0;
};

// A model's helper, which comes and goes while the model serves. A job borrows it, and runs again
// alone if it fails, so nothing that happens to the helper is a fault of the model's.
//
// A helper is used only once it has passed a probe, the first of which also times the shares.
// Thread-safe.
class Assistance {
 public:
  // `manifest` has the assists, and must outlive this. `on_fault` runs on a job's thread.
  Assistance(const manifest::Manifest& manifest, std::vector<Assisted::Way> ways,
             std::chrono::milliseconds watchdog, std::function<void()> on_fault)
      : manifest_(manifest),
        ways_(std::move(ways)),
        watchdog_(watchdog),
        on_fault_(std::move(on_fault)) {}

  // For the primary. This object must outlive its jobs.
  std::unique_ptr<SegmentHook> NewSegmentHook();

  void Attach(std::unique_ptr<ResidentModel> helper);

  struct Withdrawn {
    std::unique_ptr<ResidentModel> helper;  // It may be null, or still in use by its device.
    std::optional<JobFailure> fault;
    bool was_proven = false;
  };
  // Waits until no job has the helper. `reason` is what the counters give from now on.
  Withdrawn Withdraw(std::string reason);

  // What the counters give as the reason while there is no helper.
  void ExplainAbsence(std::string reason);

  AssistCounters counters() const;

 private:
  class Relay;

  const manifest::Assist& AssistOf(size_t way) const {
    return manifest_.programs(ways_[way].program).assists(ways_[way].assist);
  }
  // Null if there is none to be had. Each one that is not needs a GiveBack().
  JobSlot* Borrow(bool for_trial);
  void GiveBack(const std::optional<JobFailure>& fault);
  void CountChunk(bool has_failed);

  const manifest::Manifest& manifest_;
  const std::vector<Assisted::Way> ways_;
  const std::chrono::milliseconds watchdog_;
  const std::function<void()> on_fault_;

  mutable std::mutex mutex_;
  std::condition_variable given_back_;
  // The rest is guarded by mutex_.
  std::unique_ptr<ResidentModel> helper_;
  bool is_borrowed_ = false;
  bool is_leaving_ = false;
  bool is_proven_ = false;
  std::optional<JobFailure> fault_;
  std::optional<size_t> chosen_;  // Of the ways.
  std::string finding_;           // Empty until the shares have been timed.
  AssistCounters counters_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_ASSISTANCE_H_
