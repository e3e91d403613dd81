#include "kernels/cpu/thread_pool.h"

#include <chrono>

#include "hwy/cache_control.h"

namespace berth::cpu {
namespace {

// Long enough to bridge the gap between two decode steps.
constexpr auto kSpinTime = std::chrono::microseconds(300);

// Waits on the core at first, and then offers it to any thread that wants it.
class Backoff {
 public:
  void Wait() {
    if (yielding()) {
      std::this_thread::yield();
    } else {
      ++pauses_;
      hwy::Pause();
    }
  }
  bool yielding() const { return pauses_ == 500; }

 private:
  int pauses_ = 0;
};

}  // namespace

ThreadPool::ThreadPool(size_t threads) : shares_(threads) {
  for (size_t thread = 1; thread < threads; ++thread) {
    workers_.emplace_back(&ThreadPool::Work, this, thread);
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Run(size_t count, Task task) {
  if (count <= 1 || workers_.empty()) {
    for (size_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  for (size_t thread = 0; thread < threads(); ++thread) {
    shares_[thread].next.store(count * thread / threads(), std::memory_order_relaxed);
    shares_[thread].end = count * (thread + 1) / threads();
  }
  task_ = &task;
  open_round_ = ++rounds_;
  if (sleeping_ > 0) {
    const std::lock_guard lock(mutex_);
    ++wake_calls_;
    wake_.notify_all();
  }
  TakeTasks(0);
  // A worker announces itself and then checks that the round is open; this closes
  // the round and then checks for workers. One of the two sees the other.
  open_round_ = 0;
  for (Backoff backoff; working_ > 0;) backoff.Wait();
}

void ThreadPool::Work(size_t thread) {
  for (uint64_t round = AwaitRound(0); round != 0; round = AwaitRound(round)) {
    ++working_;
    if (open_round_ == round) TakeTasks(thread);
    --working_;
  }
}

void ThreadPool::TakeTasks(size_t thread) {
  for (size_t i = 0; i < threads(); ++i) {
    Share& share = shares_[(thread + i) % threads()];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const size_t task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) (*task_)(task, thread);
    }
  }
}

uint64_t ThreadPool::AwaitRound(uint64_t previous) {
  const auto is_new = [&](uint64_t round) { return round != 0 && round != previous; };
  while (true) {
    const auto give_up = std::chrono::steady_clock::now() + kSpinTime;
    for (Backoff backoff; !backoff.yielding() || std::chrono::steady_clock::now() < give_up;
         backoff.Wait()) {
      if (const uint64_t round = open_round_; is_new(round)) return round;
    }
    std::unique_lock lock(mutex_);
    const uint64_t calls = wake_calls_;
    ++sleeping_;
    wake_.wait(lock, [&] { return stopping_ || wake_calls_ != calls || is_new(open_round_); });
    --sleeping_;
    if (stopping_) return 0;
  }
}

}  // namespace berth::cpu
