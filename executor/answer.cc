#include "executor/answer.h"

#include <utility>

namespace berth {

Answer::Answer(size_t prompt_tokens) : prompt_tokens_(prompt_tokens) {
  constexpr size_t kUsualLag = 32;
  parts_.reserve(kUsualLag);
  text_.reserve(16 * kUsualLag);
}

AnswerPart Answer::Next() {
  while (true) {
    if (std::optional<AnswerPart> part = NextWithin(std::chrono::hours(1))) return *std::move(part);
  }
}

std::optional<AnswerPart> Answer::NextWithin(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  // Even a wait for no time sleeps a little.
  if (timeout.count() > 0) added_.wait_for(lock, timeout, [&] { return !parts_.empty(); });
  if (parts_.empty()) return std::nullopt;
  const size_t text_start = parts_read_ > 0 ? parts_[parts_read_ - 1].second : 0;
  auto [part, text_end] = std::move(parts_[parts_read_++]);
  part.text = text_.substr(text_start, text_end - text_start);
  if (parts_read_ == parts_.size()) {
    parts_.clear();
    text_.clear();
    parts_read_ = 0;
  }
  return std::move(part);
}

void Answer::SetListener(std::function<void()> listener) {
  const std::lock_guard lock(mutex_);
  listener_.swap(listener);
}

void Answer::Add(AnswerPart part, std::string_view text) {
  {
    const std::lock_guard lock(mutex_);
    if (part.status.ok()) trace_->NoteOutput(part.token.has_value());
    if (part.is_last) trace_->End(part.status.code());
    parts_.emplace_back(std::move(part), text_.append(text).size());
    if (listener_) listener_();
  }
  added_.notify_one();
}

}  // namespace berth
