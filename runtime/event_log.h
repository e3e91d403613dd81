#ifndef BERTH_RUNTIME_EVENT_LOG_H_
#define BERTH_RUNTIME_EVENT_LOG_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/reports.h"

namespace berth {

// The latest events. Their text is made printable. Thread-safe.
class EventLog {
 public:
  static constexpr size_t kCapacity = 500;

  explicit EventLog(std::function<void(const Event&)> listener) : listener_(std::move(listener)) {}

  void Note(std::string_view kind, std::string_view subject, std::string_view message);
  void Warn(std::string_view kind, std::string_view subject, std::string_view message);

  // Puts back an earlier server's events, before any is added.
  void Restore(const std::vector<Event>& events);

  // Those after `sequence`. If there is none, it waits up to `patience` for one.
  std::vector<Event> After(uint64_t sequence, std::chrono::milliseconds patience = {}) const;

 private:
  void Add(std::string_view kind, std::string_view subject, std::string_view message,
           bool is_warning);

  const std::function<void(const Event&)> listener_;
  mutable std::mutex mutex_;
  mutable std::condition_variable added_;
  // These two are guarded by mutex_.
  std::deque<Event> events_;
  uint64_t last_sequence_ = 0;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_EVENT_LOG_H_
