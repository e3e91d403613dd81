#ifndef BERTH_RUNTIME_TIMELINE_H_
#define BERTH_RUNTIME_TIMELINE_H_

#include <algorithm>
#include <cstdint>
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

// The latest jobs of all models. Adding one allocates nothing. Thread-safe.
class Timeline {
 public:
  static constexpr size_t kCapacity = 4096;

  void Add(TimelineEntry entry) {
    const std::lock_guard lock(mutex_);
    ring_[added_++ % kCapacity] = std::move(entry);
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
  mutable std::mutex mutex_;
  // The rest is guarded by mutex_.
  std::vector<TimelineEntry> ring_{kCapacity};
  uint64_t added_ = 0;
  std::optional<FailedJob> last_failure_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_TIMELINE_H_
