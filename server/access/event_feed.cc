#include "server/access/event_feed.h"

#include <utility>
#include <vector>

namespace berth {
namespace {

// The runtime's wait cannot be interrupted, so this is how long Stop() may take.
constexpr auto kLongestWait = std::chrono::milliseconds(100);

}  // namespace

EventFeed::Subscription::Subscription(EventFeed& feed, std::function<void()> wake)
    : feed_(feed), wake_(std::move(wake)) {
  const MutexLock lock(feed_.mutex_);
  feed_.subscribers_.insert(&wake_);
  feed_.changed_.NotifyOne();
}

EventFeed::Subscription::~Subscription() {
  const MutexLock lock(feed_.mutex_);
  feed_.subscribers_.erase(&wake_);
}

EventFeed::EventFeed(const Runtime& runtime)
    : thread_([this, &runtime] {
        Time next_tick;
        for (uint64_t sequence = 0; AwaitSubscriber();) {
          const std::vector<Event> events = runtime.EventsAfter(sequence, kLongestWait);
          const Time now = std::chrono::steady_clock::now();
          if (events.empty() && now < next_tick) continue;
          if (!events.empty()) sequence = events.back().sequence;
          next_tick = now + kTick;
          WakeAll();
        }
      }) {}

bool EventFeed::AwaitSubscriber() {
  const MutexLock lock(mutex_);
  while (subscribers_.empty() && !is_stopped_) changed_.Wait(mutex_);
  return !is_stopped_;
}

void EventFeed::WakeAll() {
  const MutexLock lock(mutex_);
  for (const std::function<void()>* wake : subscribers_) (*wake)();
}

void EventFeed::Stop() {
  {
    const MutexLock lock(mutex_);
    is_stopped_ = true;
    changed_.NotifyOne();
  }
  if (thread_.joinable()) thread_.join();
  WakeAll();
}

}  // namespace berth
