#ifndef BERTH_RUNTIME_EVENT_LOG_H_
#define BERTH_RUNTIME_EVENT_LOG_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "runtime/control/states.h"

namespace berth {

// The latest events, in one order. Their text is made printable. Thread-safe.
//
// Events are kept in separate rings, so that no caller can push out the history of faults, or
// another owner's events. One ring has the chips' events, and one the refused credentials. Each
// owner has one for its models' faults and one for all else, and the callers without an owner count
// as one owner.
class EventLog {
 public:
  static constexpr size_t kCapacity = 500;       // Of each ring that has no owner.
  static constexpr size_t kOwnerCapacity = 100;  // Of each other ring.
  static constexpr size_t kMaxRequests = 64;     // That one event names. The latest are kept.
  // Beyond this many owners' rings, the one that has been quiet for longest is dropped.
  static constexpr size_t kMaxOwnerRings = 256;

  explicit EventLog(std::function<void(const Event&)> listener) : listener_(std::move(listener)) {}

  // Gives the event its sequence and its time. It never calls the listener, and so never blocks.
  void Add(Event event);
  // Tells the listener of the events that it has not had. If another thread is doing that, it
  // leaves them to that one.
  void Deliver();
  // Add() and Deliver().
  void Publish(Event event);

  // Puts back an earlier server's events, before any is added.
  void Restore(const std::vector<Event>& events);

  // Those after `sequence`. If there is none, it waits up to `patience` for one.
  std::vector<Event> After(uint64_t sequence, std::chrono::milliseconds patience = {}) const;

 private:
  enum class Ring { kChips, kModelFaults, kRefusals, kOther };
  static Ring RingOf(const Event& event);
  void Keep(Event event) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::function<void(const Event&)> listener_;
  mutable Mutex mutex_;
  mutable CondVar added_;
  std::map<uint64_t, Event> events_ ABSL_GUARDED_BY(mutex_);  // By sequence.
  std::map<std::pair<std::string, Ring>, std::deque<uint64_t>> rings_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_sequence_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t last_delivered_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_delivering_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_EVENT_LOG_H_
