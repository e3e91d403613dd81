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
