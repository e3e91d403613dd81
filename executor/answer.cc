#include "executor/answer.h"

#include <utility>

namespace berth {

AnswerPart Answer::Next() {
  while (true) {
    if (std::optional<AnswerPart> part = NextWithin(std::chrono::hours(1))) return *std::move(part);
  }
}

std::optional<AnswerPart> Answer::NextWithin(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!added_.wait_for(lock, timeout, [&] { return !parts_.empty(); })) return std::nullopt;
  AnswerPart part = std::move(parts_.front());
  parts_.pop_front();
  return part;
}

void Answer::Add(AnswerPart part) {
  {
    const std::lock_guard lock(mutex_);
    parts_.push_back(std::move(part));
  }
  added_.notify_one();
}

}  // namespace berth
