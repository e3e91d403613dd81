#ifndef BERTH_RUNTIME_TIMELINE_H_
#define BERTH_RUNTIME_TIMELINE_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "executor/pipeline.h"
#include "runtime/failed_job.h"

namespace berth {

// What the jobs of one generation have in common.
struct Track {
  const std::string& ChipOf(const SegmentSpan& span) const {
    return span.chip == SegmentSpan::kHelper ? helper : chips[span.chip];
  }

  std::string model;
  std::vector<std::string> chips;
  std::string helper;
  std::vector<std::string> programs;
};

struct TimelineEntry {
  const std::string& program() const { return track->programs[record.job.program]; }

  std::shared_ptr<const Track> track;
  JobRecord record;
  std::vector<std::string> requests;  // Their ids. Only in reports.
};

// The latest jobs of all models, and how busy each chip has been. Adding a job allocates nothing,
// unless it is a chip's first. Thread-safe.
class Timeline {
 public:
  static constexpr size_t kCapacity = 4096;

  void Add(TimelineEntry entry) {
    const std::lock_guard lock(mutex_);
    const JobRecord& record = entry.record;
    if (record.segments.empty()) {
      for (const std::string& chip : entry.track->chips)
        CountBusy(chip, record.submitted, record.completed);
    }
    for (const SegmentSpan& span : record.segments)
      CountBusy(entry.track->ChipOf(span), span.submitted, span.completed);
    ring_[added_++ % kCapacity] = std::move(entry);
  }

  // For how long the chip has had a job of a request in flight.
  Duration BusyTime(const std::string& chip) const {
    const std::lock_guard lock(mutex_);
    const auto found = busy_.find(chip);
    return found != busy_.end() ? found->second.time : Duration();
  }

  // Oldest first.
  std::vector<TimelineEntry> Entries() const {
    const std::lock_guard lock(mutex_);
    std::vector<TimelineEntry> entries;
    for (uint64_t i = added_ - std::min<uint64_t>(added_, kCapacity); i < added_; ++i) {
      entries.push_back(ring_[i % kCapacity]);
    }
    return entries;
  }

  void SetLastFailure(FailedJob job) {
    const std::lock_guard lock(mutex_);
    last_failure_ = std::move(job);
  }
  std::optional<FailedJob> last_failure() const {
    const std::lock_guard lock(mutex_);
    return last_failure_;
  }

 private:
  struct Busy {
    Duration time{};
    Time until;
  };

  // Jobs overlap, and each moment counts once. Needs the mutex.
  void CountBusy(const std::string& chip, Time from, Time to) {
    Busy& busy = busy_[chip];
    busy.time += std::max(to - std::max(from, busy.until), Duration());
    busy.until = std::max(busy.until, to);
  }

  mutable std::mutex mutex_;
  // The rest is guarded by mutex_.
  std::vector<TimelineEntry> ring_{kCapacity};
  uint64_t added_ = 0;
  std::map<std::string, Busy> busy_;  // By chip.
  std::optional<FailedJob> last_failure_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_TIMELINE_H_
