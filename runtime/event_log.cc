#include "runtime/event_log.h"

#include <algorithm>

#include "base/utf8.h"

namespace berth {

EventLog::Ring EventLog::RingOf(const Event& event) {
  for (const char* prefix : {"chip_", "device_", "driver_", "fault_", "state_", "witness_"}) {
    if (event.kind.starts_with(prefix)) return Ring::kChips;
  }
  if (event.kind == "access_refused") return Ring::kRefusals;
  // A refused load is a caller's doing, and can be repeated at any rate.
  const bool is_fault =
      event.is_warning ? event.kind != "load_failed" : event.kind == "model_restored";
  return is_fault ? Ring::kModelFaults : Ring::kOther;
}

void EventLog::Keep(Event event) {
  const uint64_t sequence = event.sequence;
  const size_t capacity = event.owner.empty() ? kCapacity : kOwnerCapacity;
  const std::pair key(event.owner, RingOf(event));
  if (!events_.emplace(sequence, std::move(event)).second) return;
  std::deque<uint64_t>& ring = rings_[key];
  ring.push_back(sequence);
  if (ring.size() > capacity) {
    events_.erase(ring.front());
    ring.pop_front();
  }
  if (rings_.size() <= kMaxOwnerRings) return;
  const auto quietest = std::ranges::min_element(rings_, {}, [](const auto& entry) {
    return std::pair(entry.first.first.empty(), entry.second.back());
  });
  for (const uint64_t old : quietest->second) events_.erase(old);
  rings_.erase(quietest);
}

void EventLog::Add(Event event) {
  event.subject = Printable(event.subject);
  event.message = Printable(event.message);
  if (event.requests.size() > kMaxRequests)
    event.requests.erase(event.requests.begin(), event.requests.end() - kMaxRequests);
  event.time = std::chrono::system_clock::now();
  const MutexLock lock(mutex_);
  event.sequence = ++last_sequence_;
  Keep(std::move(event));
  added_.NotifyAll();
}

void EventLog::Deliver() {
  if (!listener_) return;
  mutex_.Lock();
  if (!std::exchange(is_delivering_, true)) {
    for (auto next = events_.upper_bound(last_delivered_); next != events_.end();
         next = events_.upper_bound(last_delivered_)) {
      const Event event = next->second;
      last_delivered_ = event.sequence;
      mutex_.Unlock();
      listener_(event);
      mutex_.Lock();
    }
    is_delivering_ = false;
  }
  mutex_.Unlock();
}

void EventLog::Publish(Event event) {
  Add(std::move(event));
  Deliver();
}

void EventLog::Restore(const std::vector<Event>& events) {
  const MutexLock lock(mutex_);
  for (const Event& event : events) {
    last_sequence_ = last_delivered_ = std::max(last_sequence_, event.sequence);
    Keep(event);
  }
}

std::vector<Event> EventLog::After(uint64_t sequence, std::chrono::milliseconds patience) const {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  const MutexLock lock(mutex_);
  while (last_sequence_ <= sequence && patience.count() > 0 && added_.WaitUntil(mutex_, deadline)) {
  }
  std::vector<Event> events;
  for (auto next = events_.upper_bound(sequence); next != events_.end(); ++next)
    events.push_back(next->second);
  return events;
}

}  // namespace berth
