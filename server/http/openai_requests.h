// Reading the bodies of OpenAI-style requests. A parameter that would change the answer and
// is not implemented is refused by name.

#ifndef BERTH_SERVER_HTTP_OPENAI_REQUESTS_H_
#define BERTH_SERVER_HTTP_OPENAI_REQUESTS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/requests.h"

namespace berth::http {

inline constexpr size_t kMaxChoices = 32;

// How far a streamed completion had come when it was broken off.
struct CompletionProgress {
  std::string id;
  int64_t created = 0;
  size_t choice = 0;  // Those before it are finished.
  size_t prompt_tokens = 0;
  size_t reused_tokens = 0;
  size_t new_tokens = 0;
  size_t characters_scored = 0;  // Of that choice.
};

struct CompletionRequest {
  size_t choice_count() const { return prompts.size() * choices_per_prompt; }
  // The choices of one prompt come together, and each has a seed of its own.
  GenerateRequest ForChoice(size_t index) const;

  bool is_chat = false;
  std::string model;
  std::vector<GenerateRequest::Prompt> prompts;
  size_t choices_per_prompt = 1;
  GenerateRequest settings;  // All but the prompt.
  bool echoes = false;
  bool only_echoes = false;  // The one token that is generated is to be dropped.
  bool streams = false;
  bool streams_usage = false;
  CompletionProgress progress;
  GenerateRequest resumed;  // The tokens, seed and digest of the choice that was under way.
};

struct EmbeddingRequest {
  std::string model;
  std::vector<std::string> texts;
  bool truncates = false;
  bool wants_base64 = false;
  size_t dimensions = 0;  // What the caller expects, or 0.
};

absl::StatusOr<CompletionRequest> ReadCompletion(std::string_view body, bool is_chat);
absl::StatusOr<EmbeddingRequest> ReadEmbedding(std::string_view body);

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_OPENAI_REQUESTS_H_
