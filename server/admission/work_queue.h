#ifndef BERTH_SERVER_ADMISSION_WORK_QUEUE_H_
#define BERTH_SERVER_ADMISSION_WORK_QUEUE_H_

#include <cstddef>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "base/mutex.h"

namespace berth {

// Runs tasks in order of arrival, on threads that it starts as it needs them. Thread-safe.
class WorkQueue {
 public:
  explicit WorkQueue(size_t max_threads) : max_threads_(max_threads) {}
  // Runs the tasks that are left, and joins the threads. A task must not destroy its own queue.
  ~WorkQueue();

  // Starts the first thread, unless that has been done. Fails if the host has none to give.
  absl::Status Start();
  // Never waits. Call it only after Start() has succeeded.
  void Post(std::function<void()> task);

 private:
  bool AddThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Empty when the queue is being destroyed and has no task left.
  std::function<void()> NextTask();

  const size_t max_threads_;
  Mutex mutex_;
  CondVar posted_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
  size_t idle_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_closing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace berth

#endif  // BERTH_SERVER_ADMISSION_WORK_QUEUE_H_
