// Reading answers on behalf of a client that may leave.

#ifndef BERTH_SERVER_RELAY_H_
#define BERTH_SERVER_RELAY_H_

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/access/gate.h"

namespace berth {

using HasLeft = std::function<bool()>;

// How soon a call that is waiting notices that its client has gone.
inline constexpr auto kPollInterval = std::chrono::milliseconds(100);

// Cancels its request when it goes. Not thread-safe.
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

// Runs a model on tensors. If all of its ports begin with a dimension of 1, the inputs may
// have more rows there, which become requests of their own.
absl::StatusOr<std::vector<HostTensor>> InferBatch(const Session& session, const std::string& model,
                                                   std::span<const HostTensor> inputs,
                                                   Urgency urgency, const HasLeft& has_left);

struct Embeddings {
  HostTensor rows;  // f32, with a row for each text.
  size_t tokens = 0;
};

// `settings` is for all of the texts.
absl::StatusOr<Embeddings> EmbedBatch(const Session& session, const std::string& model,
                                      std::span<const std::string> texts, EmbedRequest settings,
                                      const HasLeft& has_left);

// Those that are named, in that order. With no name, all.
absl::StatusOr<std::vector<HostTensor>> SelectOutputs(std::vector<HostTensor> outputs,
                                                      std::span<const std::string> names);

}  // namespace berth

#endif  // BERTH_SERVER_RELAY_H_
