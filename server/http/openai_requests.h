// Reading the bodies of OpenAI-style requests. A parameter that would change the answer and
// is not implemented is refused by name.

#ifndef BERTH_SERVER_HTTP_OPENAI_REQUESTS_H_
#define BERTH_SERVER_HTTP_OPENAI_REQUESTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/requests.h"

namespace berth::http {

inline constexpr size_t kMaxPrompts = 32;

struct CompletionRequest {
  bool is_chat = false;
  std::string model;
  std::vector<GenerateRequest> choices;
  bool streams = false;
  bool streams_usage = false;
};

struct EmbeddingRequest {
  std::string model;
  std::vector<std::string> texts;
  bool truncates = false;
  bool wants_base64 = false;
};

absl::StatusOr<CompletionRequest> ReadCompletion(std::string_view body, bool is_chat);
absl::StatusOr<EmbeddingRequest> ReadEmbedding(std::string_view body);

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_OPENAI_REQUESTS_H_
