// What a request gives back.

#ifndef BERTH_EXECUTOR_ANSWER_H_
#define BERTH_EXECUTOR_ANSWER_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "calbin/host_tensor.h"
#include "executor/request_trace.h"
#include "task/classification.h"
#include "text/chat.h"
#include "text/sampling.h"

namespace berth {

enum class FinishReason {
  kNone,
  kStop,    // A stop token or a stop string.
  kLength,  // The request's token limit, or the context's.
};

// What a reader needs to have a generation go on elsewhere.
struct AnswerStart {
  uint64_t seed = 0;
  std::string digest;        // Of the model.
  std::string earlier_text;  // What the tokens that it was resumed from had given as text.
};

// One part of an answer: a token, or the end, or both.
struct AnswerPart {
  std::optional<int32_t> token;
  std::string text;                 // Valid UTF-8. It can lag behind the tokens.
  std::vector<float> logits;        // If they were asked for.
  std::vector<HostTensor> outputs;  // Of a request for tensors.
  // Of a request to classify. The reader calls it with the one output, on its own thread.
  LogitsReader read_logits;

  bool is_last = false;
  absl::Status status;  // Of the last part.
  FinishReason finish_reason = FinishReason::kNone;
  size_t reused_prompt_tokens = 0;  // Those that earlier requests had computed.

  ReplyFormat reply_format;          // What the text may have, for a ReplyReader.
  std::optional<ScoredToken> score;  // Of `token`, if it was asked for.
  // With the first token, if they were asked for. The prompt's first token has a logprob of 0.
  std::vector<ScoredToken> prompt_scores;
  std::optional<AnswerStart> start;  // With the first token.
};

// Carries an answer from the executor to one reader. It buffers, so a slow reader
// holds up nobody; a request's token limit bounds what it can hold. Thread-safe.
class Answer {
 public:
  explicit Answer(size_t prompt_tokens = 0);

  size_t prompt_tokens() const { return prompt_tokens_; }

  // Both must not be called after the last part.
  AnswerPart Next();
  std::optional<AnswerPart> NextWithin(std::chrono::milliseconds timeout);

  // For a reader that has no thread to wait on. `listener` is called after each part that is added
  // from now on, on the thread that adds it and under this answer's lock, so it must be quick and
  // must not call the answer. Once this returns, the previous listener is never called again.
  void SetListener(std::function<void()> listener);

  // Stops further work. A last part still comes, with kCancelled unless it was done.
  void Cancel() { cancelled_ = true; }

  // For a request that was tokenized after its answer had been handed out.
  void set_prompt_tokens(size_t count) { prompt_tokens_ = count; }

  // It hears of each part as the reader gets it. It may be replaced only before the request is
  // given to an executor.
  RequestTrace& trace() const { return *trace_; }
  void set_trace(std::shared_ptr<RequestTrace> trace) { trace_ = std::move(trace); }

  // For the executor.
  bool cancelled() const { return cancelled_; }
  // `text` becomes the part's. While the reader keeps up, this allocates nothing.
  void Add(AnswerPart part, std::string_view text = {});
  void Fail(const absl::Status& status) { Add({.is_last = true, .status = status}); }

  // From now on, the reader gets a part only at the next Release(). An error is the exception: it
  // comes at once, and the parts that are withheld are dropped.
  void Withhold();
  void Release();
  // Drops the parts that are withheld, and returns how many tokens the reader has been given. Null
  // without Withhold().
  std::optional<size_t> Retract();
  // Whether the reader has been given the last part.
  bool has_ended() const { return has_ended_; }

 private:
  void Show(AnswerPart part, std::string_view text);  // Needs mutex_.

  std::atomic<bool> has_ended_ = false;
  std::atomic<size_t> prompt_tokens_;
  std::atomic<bool> cancelled_ = false;
  std::shared_ptr<RequestTrace> trace_ = std::make_shared<RequestTrace>();
  std::mutex mutex_;
  std::condition_variable added_;
  // The rest is guarded by mutex_. Both buffers start afresh once all has been read.
  std::vector<std::pair<AnswerPart, size_t>> parts_;  // Each with the end of its text.
  std::string text_;
  size_t parts_read_ = 0;
  size_t tokens_shown_ = 0;
  std::optional<std::vector<AnswerPart>> withheld_;
  std::function<void()> listener_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_ANSWER_H_
