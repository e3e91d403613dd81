#include "runtime/action_pool.h"

#include <utility>

namespace berth {
namespace {

constexpr size_t kMaxIdleThreads = 4;

}  // namespace

void ActionPool::Run(std::function<void()> task) {
  const MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() <= idle_threads_) return work_.NotifyOne();
  const auto added = threads_.emplace(threads_.end());
  *added = std::thread(&ActionPool::Work, this, added);
}

void ActionPool::Work(std::list<std::thread>::iterator self) {
  mutex_.Lock();
  while (!tasks_.empty() || (!is_finishing_ && idle_threads_ < kMaxIdleThreads)) {
    if (tasks_.empty()) {
      ++idle_threads_;
      work_.Wait(mutex_);
      --idle_threads_;
      continue;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    mutex_.Unlock();
    task();
    task = nullptr;
    mutex_.Lock();
  }
  std::thread earlier = std::exchange(last_ended_, std::move(*self));
  threads_.erase(self);
  ended_.NotifyAll();
  mutex_.Unlock();
  if (earlier.joinable()) earlier.join();
}

void ActionPool::Finish() {
  std::thread last;
  {
    const MutexLock lock(mutex_);
    is_finishing_ = true;
    work_.NotifyAll();
    while (!threads_.empty()) ended_.Wait(mutex_);
    last = std::move(last_ended_);
  }
  if (last.joinable()) last.join();
}

}  // namespace berth
