// One text or a pair of texts, as an encoder such as BERT takes them.

#ifndef BERTH_TEXT_ENCODER_INPUT_H_
#define BERTH_TEXT_ENCODER_INPUT_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/tokenizer.h"

namespace berth {

struct EncoderInput {
  std::vector<int32_t> tokens;  // With those that the model expects around the texts.
  std::vector<int32_t> types;   // By token.
  // Of one text, if they were asked for: where each of its own tokens came from. These tokens
  // start at the index `first_of_text`.
  std::vector<TextSpan> spans;
  size_t first_of_text = 0;
};

// In both, the texts are cut short if there would be more than `most_tokens` in all.
absl::StatusOr<EncoderInput> EncodeText(const Tokenizer& tokenizer, std::string_view text,
                                        size_t most_tokens, bool wants_spans);
// The longer text loses tokens first. Fails if the tokenizer has no template for pairs.
absl::StatusOr<EncoderInput> EncodePair(const Tokenizer& tokenizer, std::string_view first,
                                        std::string_view second, size_t most_tokens);

}  // namespace berth

#endif  // BERTH_TEXT_ENCODER_INPUT_H_
