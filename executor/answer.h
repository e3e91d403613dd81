// What a request gives back.

#ifndef BERTH_EXECUTOR_ANSWER_H_
#define BERTH_EXECUTOR_ANSWER_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "driver_shim/api/berth_driver.h"

namespace berth {

struct HostTensor {
  std::string name;
  berth_tensor tensor = {};
  std::string bytes;
};

enum class FinishReason {
  kNone,
  kStop,    // A stop token or a stop string.
  kLength,  // The request's token limit, or the context's.
};

// One part of an answer: a token, or the end, or both.
struct AnswerPart {
  std::optional<int32_t> token;
  std::string text;                 // Valid UTF-8. It can lag behind the tokens.
  std::vector<float> logits;        // If they were asked for.
  std::vector<HostTensor> outputs;  // Of a request for tensors.

  bool is_last = false;
  absl::Status status;  // Of the last part.
  FinishReason finish_reason = FinishReason::kNone;
};

// Carries an answer from the executor to one reader. It buffers, so a slow reader
// holds up nobody; a request's token limit bounds what it can hold. Thread-safe.
class Answer {
 public:
  explicit Answer(size_t prompt_tokens = 0) : prompt_tokens_(prompt_tokens) {}

  size_t prompt_tokens() const { return prompt_tokens_; }

  // Both must not be called after the last part.
  AnswerPart Next();
  std::optional<AnswerPart> NextWithin(std::chrono::milliseconds timeout);

  // Stops further work. A last part still comes, with kCancelled unless it was done.
  void Cancel() { cancelled_ = true; }

  // For the executor.
  bool cancelled() const { return cancelled_; }
  void Add(AnswerPart part);
  void Fail(const absl::Status& status) { Add({.is_last = true, .status = status}); }

 private:
  const size_t prompt_tokens_;
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::condition_variable added_;
  std::deque<AnswerPart> parts_;  // Guarded by mutex_.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_ANSWER_H_
