#include "runtime/event_log.h"

#include <algorithm>

#include "base/utf8.h"

namespace berth {

void EventLog::Note(std::string_view kind, std::string_view subject, std::string_view message) {
  Add(kind, subject, message, /*is_warning=*/false);
}

void EventLog::Warn(std::string_view kind, std::string_view subject, std::string_view message) {
  Add(kind, subject, message, /*is_warning=*/true);
}

void EventLog::Add(std::string_view kind, std::string_view subject, std::string_view message,
                   bool is_warning) {
  std::unique_lock lock(mutex_);
  const Event event = {.sequence = ++last_sequence_,
                       .time = std::chrono::system_clock::now(),
                       .kind = std::string(kind),
                       .subject = Printable(subject),
                       .message = Printable(message),
                       .is_warning = is_warning};
  events_.push_back(event);
  while (events_.size() > kCapacity) events_.pop_front();
  lock.unlock();
  added_.notify_all();
  if (listener_) listener_(event);
}

void EventLog::Restore(const std::vector<Event>& events) {
  const std::lock_guard lock(mutex_);
  events_.assign(events.begin(), events.end());
  for (const Event& event : events) last_sequence_ = std::max(last_sequence_, event.sequence);
}

std::vector<Event> EventLog::After(uint64_t sequence, std::chrono::milliseconds patience) const {
  std::unique_lock lock(mutex_);
  added_.wait_for(lock, patience, [&] { return last_sequence_ > sequence; });
  return {std::ranges::upper_bound(events_, sequence, {}, &Event::sequence), events_.end()};
}

}  // namespace berth
