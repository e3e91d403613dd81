#ifndef BERTH_RUNTIME_ACTION_POOL_H_
#define BERTH_RUNTIME_ACTION_POOL_H_

#include <deque>
#include <functional>
#include <list>
#include <thread>

#include "base/mutex.h"

namespace berth {

// Threads for actions. A task never waits for another: if no thread is free, one is started, so a
// driver call that is stuck costs one thread and nothing else. Thread-safe.
class ActionPool {
 public:
  ActionPool() = default;
  ~ActionPool() { Finish(); }

  // It does not block. The task is also destroyed on the pool's thread.
  void Run(std::function<void()> task);

  // Waits for all tasks. No other may be given to it after that.
  void Finish();

 private:
  void Work(std::list<std::thread>::iterator self);

  Mutex mutex_;
  CondVar work_;
  CondVar ended_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::list<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  std::thread last_ended_ ABSL_GUARDED_BY(mutex_);  // The next to end joins it.
  size_t idle_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_finishing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_ACTION_POOL_H_
