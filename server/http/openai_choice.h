#ifndef BERTH_SERVER_HTTP_OPENAI_CHOICE_H_
#define BERTH_SERVER_HTTP_OPENAI_CHOICE_H_

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "executor/answer.h"
#include "server/http/openai_requests.h"
#include "text/chat/reply_reader.h"

namespace berth::http {

// `prefix` and 16 random hexadecimal digits.
std::string NewId(std::string_view prefix);

// Gathers the parts of one answer, and gives them as an element of a response's `choices`: all at
// once, or in chunks. Not thread-safe.
class Choice {
 public:
  // `request` must outlive it. A completion's text starts with `echo`.
  Choice(const CompletionRequest& request, size_t index, std::string echo);

  void Add(const AnswerPart& part);

  bool is_finished() const { return finish_reason_ != FinishReason::kNone; }
  // Whether a chunk is worth sending.
  bool has_news() const { return is_finished() || !parts_.empty(); }

  size_t characters_scored() const { return characters_scored_; }

  // All that has been added since the last call.
  nlohmann::json Take();

 private:
  nlohmann::json TakeMessage();
  nlohmann::json TakeChatLogprobs();
  nlohmann::json TakeCompletionLogprobs();

  const CompletionRequest& request_;
  const size_t index_;
  std::optional<ReplyReader> reader_;  // From the first part on.
  ReplyReader::Parts parts_;
  std::vector<ScoredToken> scores_;
  FinishReason finish_reason_ = FinishReason::kNone;
  bool is_first_chunk_ = true;
  size_t calls_taken_ = 0;
  size_t characters_scored_ = 0;
};

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_OPENAI_CHOICE_H_
