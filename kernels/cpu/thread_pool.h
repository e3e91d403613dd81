#ifndef BERTH_KERNELS_CPU_THREAD_POOL_H_
#define BERTH_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace berth::cpu {

// Runs the tasks of one command on the calling thread and some workers.
//
// Each thread starts on its own run of consecutive tasks, which keeps its reads
// of weights in one stream, and then takes what the others have not reached. So a
// worker that is asleep or descheduled delays nobody. Workers spin briefly between
// commands and then sleep: an idle pool uses no CPU.
//
// One thread at a time may call Run().
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(size_t task, size_t thread)>;

  // `threads` counts the caller.
  explicit ThreadPool(size_t threads);
  ~ThreadPool();

  size_t threads() const { return shares_.size(); }

  // Calls `task` once for each index below `count`, and returns when all are done.
  void Run(size_t count, Task task);

 private:
  struct alignas(128) Share {
    std::atomic<size_t> next = 0;
    size_t end = 0;
  };

  void Work(size_t thread);
  void TakeTasks(size_t thread);
  // Returns a round other than `previous`, or 0 once the pool is stopping.
  uint64_t AwaitRound(uint64_t previous);

  // Written by Run() while no round is open.
  std::vector<Share> shares_;
  const Task* task_ = nullptr;
  uint64_t rounds_ = 0;

  alignas(128) std::atomic<uint64_t> open_round_ = 0;  // 0 between rounds.
  alignas(128) std::atomic<int> working_ = 0;
  alignas(128) std::atomic<int> sleeping_ = 0;

  std::mutex mutex_;
  std::condition_variable wake_;
  uint64_t wake_calls_ = 0;  // Guarded by mutex_.
  bool stopping_ = false;    // Guarded by mutex_.

  std::vector<std::thread> workers_;
};

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_THREAD_POOL_H_
