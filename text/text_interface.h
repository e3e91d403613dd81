#ifndef BERTH_TEXT_TEXT_INTERFACE_H_
#define BERTH_TEXT_TEXT_INTERFACE_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/text_model.pb.h"
#include "text/chat.h"
#include "text/chat/chat_template.h"
#include "text/chat/prompt_encoder.h"
#include "text/grammar/token_trie.h"
#include "text/tokenizer.h"

namespace berth {

// All that one model knows of text, from the text section of its calbin. Thread-safe.
class TextInterface {
 public:
  struct ChatPrompt {
    std::vector<int32_t> tokens;
    ReplyFormat reply;  // Plain, unless the options say that the caller reads the reply.
  };

  // `tokenizer` was made from `model`, which is untrusted. `vocabulary_size` is the number of the
  // model's logits.
  TextInterface(std::shared_ptr<const Tokenizer> tokenizer, const text_model::TextModel& model,
                uint32_t vocabulary_size);

  const Tokenizer& tokenizer() const { return *tokenizer_; }

  // The conversation so far, up to the start of the assistant's answer. No message can forge a
  // turn. Fails if the model has no template, or is given tools and has no known way to call them.
  absl::StatusOr<ChatPrompt> EncodeChat(std::span<const ChatMessage> messages,
                                        const ChatOptions& options) const;

  // The text of some tokens, with control tokens spelled out.
  absl::StatusOr<std::string> Decode(std::span<const int32_t> tokens) const;

  // The control tokens that any of `texts` spells out.
  std::vector<int32_t> ControlTokensIn(std::span<const std::string> texts) const;
  // Those that are the tags of reasoning and of calls. They must reach whoever reads those.
  const std::vector<int32_t>& tag_tokens() const { return tag_tokens_; }

  // Has the tag tokens, and no other control token. The first call builds it.
  std::shared_ptr<const TokenTrie> Trie() const;

 private:
  const std::shared_ptr<const Tokenizer> tokenizer_;
  const text_model::ChatFormat fixed_format_;
  const uint32_t vocabulary_size_;
  std::optional<ChatTemplate> template_;
  std::optional<PromptEncoder> encoder_;  // With a template.
  CallFormat call_format_ = CallFormat::kNone;
  std::vector<int32_t> tag_tokens_;
  mutable std::once_flag has_trie_;
  mutable std::shared_ptr<const TokenTrie> trie_;
};

}  // namespace berth

#endif  // BERTH_TEXT_TEXT_INTERFACE_H_
