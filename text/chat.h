// Conversations in the ChatML and Llama 3 formats.

#ifndef BERTH_TEXT_CHAT_H_
#define BERTH_TEXT_CHAT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/text_model.pb.h"
#include "text/tokenizer.h"

namespace berth {

struct ChatMessage {
  std::string role;  // "system", "user" or "assistant".
  std::string content;
};

// Recognizes a Jinja chat template by its markers, and takes its default system
// prompt from it. The template is never run. Null for any other format.
std::optional<text_model::ChatFormat> RecognizeChatFormat(std::string_view jinja,
                                                          std::string_view bos_token);

// The conversation so far, up to the start of the assistant's answer. A control
// token that a message spells out stays text, so no message can forge a turn.
absl::StatusOr<std::vector<int32_t>> EncodeChat(const text_model::ChatFormat& format,
                                                const Tokenizer& tokenizer,
                                                std::span<const ChatMessage> messages);

// The control token that ends a turn.
std::string_view EndOfTurnMarker(const text_model::ChatFormat& format);

}  // namespace berth

#endif  // BERTH_TEXT_CHAT_H_
