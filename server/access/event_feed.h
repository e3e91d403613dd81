#ifndef BERTH_SERVER_ACCESS_EVENT_FEED_H_
#define BERTH_SERVER_ACCESS_EVENT_FEED_H_

#include <chrono>
#include <functional>
#include <set>
#include <thread>

#include "base/mutex.h"
#include "runtime/runtime.h"

namespace berth {

// One thread that waits for the runtime's events on behalf of all open watches, so that a watch
// needs none. It sleeps while nobody subscribes. Thread-safe.
class EventFeed {
 public:
  // Subscribers are also woken this often, so that they can keep time.
  static constexpr auto kTick = std::chrono::seconds(1);

  class Subscription {
   public:
    // `wake` is called after new events, on any thread and under the feed's lock, so it must be
    // quick. It is not called after the destructor has returned. `feed` must outlive this.
    Subscription(EventFeed& feed, std::function<void()> wake);
    Subscription(const Subscription&) = delete;
    ~Subscription();

   private:
    EventFeed& feed_;
    const std::function<void()> wake_;
  };

  // `runtime` must last until Stop() has returned, which the destructor calls too.
  explicit EventFeed(const Runtime& runtime);
  ~EventFeed() { Stop(); }

  void WakeAll();
  // Wakes the subscribers for the last time. Only one thread may call it.
  void Stop();

 private:
  // False once the feed is stopped.
  bool AwaitSubscriber();

  Mutex mutex_;
  CondVar changed_;
  std::set<const std::function<void()>*> subscribers_ ABSL_GUARDED_BY(mutex_);
  bool is_stopped_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_EVENT_FEED_H_
