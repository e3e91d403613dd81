#include "executor/sampling_pool.h"

#include <utility>

namespace berth {

SamplingPool::~SamplingPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  started_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void SamplingPool::Start(Task& task, Sequence& sequence, std::span<const float> logits) {
  while (threads_.size() < size_) threads_.emplace_back(&SamplingPool::Run, this);
  task.sequence_ = &sequence;
  task.logits_.assign(logits.begin(), logits.end());
  {
    const std::lock_guard lock(mutex_);
    task.has_ended_.reset();
    (first_ == nullptr ? first_ : last_->next_) = &task;
    last_ = &task;
    ++unfinished_;
  }
  started_.notify_one();
}

std::optional<bool> SamplingPool::Result(const Task& task) const {
  const std::lock_guard lock(mutex_);
  return task.has_ended_;
}

size_t SamplingPool::unfinished() const {
  const std::lock_guard lock(mutex_);
  return unfinished_;
}

void SamplingPool::AwaitAllBut(size_t count, std::chrono::microseconds patience) {
  std::unique_lock lock(mutex_);
  awaited_ = count;
  finished_.wait_for(lock, patience, [&] { return unfinished_ <= count; });
}

void SamplingPool::Run() {
  Sampler sampler;
  std::unique_lock lock(mutex_);
  while (true) {
    started_.wait(lock, [&] { return first_ != nullptr || stopping_; });
    if (first_ == nullptr) return;
    Task& task = *first_;
    first_ = std::exchange(task.next_, nullptr);
    lock.unlock();
    const bool has_ended = task.sequence_->Deliver(task.logits_, sampler);
    lock.lock();
    task.has_ended_ = has_ended;
    if (--unfinished_ <= awaited_) finished_.notify_one();
  }
}

}  // namespace berth
