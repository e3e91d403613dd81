#include "server/admission/work_queue.h"

#include <system_error>
#include <utility>

namespace berth {

WorkQueue::~WorkQueue() {
  std::vector<std::jthread> joined_without_the_lock;
  const MutexLock lock(mutex_);
  is_closing_ = true;
  joined_without_the_lock.swap(threads_);
  posted_.NotifyAll();
}

absl::Status WorkQueue::Start() {
  const MutexLock lock(mutex_);
  if (!threads_.empty() || AddThread()) return absl::OkStatus();
  return absl::ResourceExhaustedError("the server cannot start a thread. Try again later.");
}

void WorkQueue::Post(std::function<void()> task) {
  const MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  // If no further thread can be had, those that there are will get to the task.
  if (tasks_.size() > idle_threads_ && threads_.size() < max_threads_ && !is_closing_) AddThread();
  posted_.NotifyOne();
}

bool WorkQueue::AddThread() {
  try {
    threads_.emplace_back([this] {
      while (const std::function<void()> task = NextTask()) {
        task();
        const MutexLock lock(mutex_);
        ++idle_threads_;
      }
    });
  } catch (const std::system_error&) {
    return false;
  }
  ++idle_threads_;
  return true;
}

std::function<void()> WorkQueue::NextTask() {
  const MutexLock lock(mutex_);
  while (tasks_.empty() && !is_closing_) posted_.Wait(mutex_);
  if (tasks_.empty()) return nullptr;
  --idle_threads_;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace berth
