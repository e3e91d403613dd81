#include "server/relay.h"

#include <utility>

#include "base/status.h"

namespace berth {

PolledRelay::PolledRelay(std::shared_ptr<Answer> answer, std::function<void()> wake)
    : answer_(std::move(answer)) {
  answer_->SetListener(std::move(wake));
}

PolledRelay::~PolledRelay() {
  if (answer_ == nullptr) return;
  answer_->SetListener(nullptr);
  answer_->Cancel();
}

absl::StatusOr<std::optional<AnswerPart>> PolledRelay::Poll() {
  std::optional<AnswerPart> part = answer_->NextWithin({});
  if (part) BERTH_RETURN_IF_ERROR(part->status);
  return part;
}

absl::StatusOr<AnswerPart> Relay::Next() {
  while (true) {
    std::optional<AnswerPart> part = answer_->NextWithin(kPollInterval);
    if (const Time now = std::chrono::steady_clock::now(); now >= next_look_) {
      if (has_left_()) return absl::CancelledError("the client left");
      next_look_ = now + kPollInterval;
    }
    if (!part) continue;
    BERTH_RETURN_IF_ERROR(part->status);
    return *std::move(part);
  }
}

}  // namespace berth
