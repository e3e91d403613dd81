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

void Answer::Show(AnswerPart part, std::string_view text) {
  if (part.status.ok()) trace_->NoteOutput(part.token.has_value());
  if (part.token) ++tokens_shown_;
  if (part.is_last) {
    trace_->End(part.status.code());
    has_ended_ = true;
  }
  parts_.emplace_back(std::move(part), text_.append(text).size());
  if (listener_) listener_();
}

void Answer::Add(AnswerPart part, std::string_view text) {
  {
    const std::lock_guard lock(mutex_);
    if (withheld_ && part.status.ok()) {
      withheld_->emplace_back(std::move(part)).text = text;
      return;
    }
    withheld_.reset();
    Show(std::move(part), text);
  }
  added_.notify_one();
}

void Answer::Withhold() {
  const std::lock_guard lock(mutex_);
  withheld_.emplace();
}

void Answer::Release() {
  {
    const std::lock_guard lock(mutex_);
    if (!withheld_) return;
    for (AnswerPart& part : *withheld_) {
      const std::string text = std::move(part.text);
      Show(std::move(part), text);
    }
    withheld_->clear();
  }
  added_.notify_one();
}

std::optional<size_t> Answer::Retract() {
  const std::lock_guard lock(mutex_);
  if (!withheld_) return std::nullopt;
  withheld_->clear();
  return tokens_shown_;
}

}  // namespace berth
