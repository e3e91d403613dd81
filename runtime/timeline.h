#ifndef BERTH_RUNTIME_TIMELINE_H_
#define BERTH_RUNTIME_TIMELINE_H_

#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "executor/executor.h"

namespace berth {

struct TimelineEntry {
  std::string model;
  std::string program;
  std::string chips;
  JobRecord record;
};

// The latest jobs of all models. Thread-safe.
class Timeline {
 public:
  static constexpr size_t kCapacity = 4096;

  void Add(TimelineEntry entry) {
    const std::lock_guard lock(mutex_);
    if (entries_.size() == kCapacity) entries_.pop_front();
    entries_.push_back(std::move(entry));
  }

  std::vector<TimelineEntry> Entries() const {
    const std::lock_guard lock(mutex_);
    return {entries_.begin(), entries_.end()};
  }

 private:
  mutable std::mutex mutex_;
  std::deque<TimelineEntry> entries_;  // Guarded by mutex_.
};

}  // namespace berth

#endif  // BERTH_RUNTIME_TIMELINE_H_
