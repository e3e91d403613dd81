#ifndef BERTH_TEXT_CHAT_PROMPT_ENCODER_H_
#define BERTH_TEXT_CHAT_PROMPT_ENCODER_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/added_tokens.h"
#include "text/jinja/text.h"
#include "text/tokenizer.h"

namespace berth {

// Tokenizes a rendered conversation so that no message can forge a turn: a marker becomes its
// token only if the template wrote all of it. Otherwise the tokens are the tokenizer's own.
//
// The markers are the control tokens, and the added tokens that the template puts around turns.
// DeepSeek's tokenizers, for one, do not call those special. Thread-safe.
class PromptEncoder {
 public:
  // `tokenizer` must outlive it. `sample` is a conversation that the template has rendered.
  PromptEncoder(const Tokenizer& tokenizer, std::string_view sample);

  absl::StatusOr<std::vector<int32_t>> Encode(const jinja::Text& prompt) const;

 private:
  absl::Status AppendAsText(std::string_view text, bool is_start,
                            std::vector<int32_t>& tokens) const;

  const Tokenizer& tokenizer_;
  AddedTokens markers_;
  std::vector<std::string_view> ordinary_markers_;  // Those that are no control tokens.
};

}  // namespace berth

#endif  // BERTH_TEXT_CHAT_PROMPT_ENCODER_H_
