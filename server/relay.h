// Reading answers on behalf of a client that may leave.

#ifndef BERTH_SERVER_RELAY_H_
#define BERTH_SERVER_RELAY_H_

#include <functional>
#include <memory>
#include <optional>

#include "server/access/gate.h"

namespace berth {

// Reads an answer without a thread. It cancels its request when it goes. Not thread-safe.
class PolledRelay {
 public:
  // `wake` is called when a part arrives, as Answer::SetListener() describes, until this goes.
  PolledRelay(std::shared_ptr<Answer> answer, std::function<void()> wake);
  PolledRelay(PolledRelay&&) = default;
  ~PolledRelay();

  const Answer& answer() const { return *answer_; }

  // Null if no part is waiting. Fails if the request has. Not to be called after the last part.
  absl::StatusOr<std::optional<AnswerPart>> Poll();

 private:
  std::shared_ptr<Answer> answer_;
};

using HasLeft = std::function<bool()>;

// How soon a call that is waiting notices that its client has gone.
inline constexpr auto kPollInterval = std::chrono::milliseconds(100);

// Reads an answer on a thread that waits for it, as HTTP needs. It cancels its request when it
// goes. Not thread-safe.
class Relay {
 public:
  Relay(std::shared_ptr<Answer> answer, HasLeft has_left)
      : answer_(std::move(answer)), has_left_(std::move(has_left)) {}
  Relay(const Relay&) = delete;
  ~Relay() { answer_->Cancel(); }

  const Answer& answer() const { return *answer_; }

  // Fails if the request has, or if the client has left. Not to be called after the last part.
  absl::StatusOr<AnswerPart> Next();

 private:
  std::shared_ptr<Answer> answer_;
  HasLeft has_left_;
  Time next_look_ = std::chrono::steady_clock::now() + kPollInterval;
};

// The most rows or texts in one call.
inline constexpr size_t kMaxBatch = 2048;

}  // namespace berth

#endif  // BERTH_SERVER_RELAY_H_
