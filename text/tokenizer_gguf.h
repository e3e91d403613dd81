#ifndef BERTH_TEXT_TOKENIZER_GGUF_H_
#define BERTH_TEXT_TOKENIZER_GGUF_H_

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/text_model.pb.h"

namespace berth {

// The lists among a GGUF file's tokenizer.ggml keys.
struct GgufVocabulary {
  std::span<const std::string> tokens;
  std::span<const std::string> merges;
  std::span<const float> scores;
  std::span<const float> kinds;
};

// `settings` has the file's other keys. A model or a way of splitting words that is not
// implemented is refused by name.
absl::StatusOr<text_model::Tokenizer> ImportTokenizer(const Json& settings,
                                                      const GgufVocabulary& vocabulary);

// The tokens that end a generation in llama.cpp: those that the settings name, and those with a
// well-known spelling. Mistakes are recorded in `settings`.
std::set<int32_t> GgufStopTokens(const Json& settings, const GgufVocabulary& vocabulary);

}  // namespace berth

#endif  // BERTH_TEXT_TOKENIZER_GGUF_H_
