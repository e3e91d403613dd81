#ifndef BERTH_EXECUTOR_SAMPLING_POOL_H_
#define BERTH_EXECUTOR_SAMPLING_POOL_H_

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "executor/sequence.h"

namespace berth {

// Threads that choose and deliver tokens, so that a job's sequences are sampled side by side, and
// one with a costly grammar holds up no other. They start with the first task.
//
// One thread, the executor's, makes all calls.
class SamplingPool {
 public:
  // A sequence's part in the pool. It is reused for each token, so a step allocates nothing.
  class Task {
   private:
    friend class SamplingPool;

    Sequence* sequence_ = nullptr;
    std::vector<float> logits_;
    // Guarded by the pool's mutex.
    Task* next_ = nullptr;
    std::optional<bool> has_ended_;
  };

  explicit SamplingPool(size_t threads) : size_(threads) {}
  // Finishes the tasks that have started.
  ~SamplingPool();

  size_t size() const { return size_; }

  // Has Sequence::Deliver() called with a copy of the logits. Until Result() has a value, the
  // caller must keep `task` and `sequence` alive, and leave alone all that Deliver() uses.
  void Start(Task& task, Sequence& sequence, std::span<const float> logits);

  // What Deliver() returned. Null while it has not.
  std::optional<bool> Result(const Task& task) const;

  // Waits until at most `count` tasks are unfinished, or for `patience`.
  void AwaitAllBut(size_t count, std::chrono::microseconds patience);
  size_t unfinished() const;

 private:
  void Run();

  const size_t size_;
  std::vector<std::thread> threads_;

  mutable std::mutex mutex_;
  std::condition_variable started_;
  std::condition_variable finished_;
  // The rest is guarded by mutex_.
  Task* first_ = nullptr;  // Of those that no thread has taken.
  Task* last_ = nullptr;
  size_t unfinished_ = 0;
  size_t awaited_ = 0;  // The caller is woken only at this count.
  bool stopping_ = false;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_SAMPLING_POOL_H_
