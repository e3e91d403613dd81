#include "text/text_interface.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/chat/fixed_format.h"

namespace berth {
namespace {

absl::Status CheckMessages(std::span<const ChatMessage> messages) {
  constexpr std::array<std::string_view, 4> kRoles = {"system", "user", "assistant", "tool"};
  if (messages.empty()) return Invalid("the conversation has no messages");
  for (const ChatMessage& message : messages) {
    if (std::ranges::count(kRoles, message.role) == 0) {
      return Invalid("a message has the role ", Quoted(message.role),
                     ", which must be system, user, assistant or tool");
    }
    if (!IsValidUtf8(message.content)) return Invalid("a message is not valid UTF-8");
  }
  return absl::OkStatus();
}

ReplyFormat::Reasoning ReasoningAfter(const jinja::Text& prompt) {
  const std::string_view end = absl::StripTrailingAsciiWhitespace(prompt.bytes());
  if (end.ends_with(kReasoningStart)) return ReplyFormat::Reasoning::kBegun;
  return end.ends_with(kReasoningEnd) ? ReplyFormat::Reasoning::kNone
                                      : ReplyFormat::Reasoning::kPossible;
}

}  // namespace

TextInterface::TextInterface(std::shared_ptr<const Tokenizer> tokenizer,
                             const text_model::TextModel& model, uint32_t vocabulary_size)
    : tokenizer_(std::move(tokenizer)),
      fixed_format_(model.chat()),
      vocabulary_size_(vocabulary_size) {
  if (!model.has_chat_template()) return;
  template_.emplace(model.chat_template());
  encoder_.emplace(*tokenizer_, template_->SampleConversation());
  call_format_ = template_->FindCallFormat();
  const std::string tags =
      absl::StrCat(kReasoningStart, " ", kReasoningEnd, " ", kCallStart, " ", kCallEnd);
  tag_tokens_ = ControlTokensIn({&tags, 1});
}

absl::StatusOr<TextInterface::ChatPrompt> TextInterface::EncodeChat(
    std::span<const ChatMessage> messages, const ChatOptions& options) const {
  BERTH_RETURN_IF_ERROR(CheckMessages(messages));
  ChatPrompt prompt;
  if (!template_) {
    BERTH_ASSIGN_OR_RETURN(prompt.tokens,
                           EncodeInFixedFormat(fixed_format_, *tokenizer_, messages, options));
    return prompt;
  }
  BERTH_RETURN_IF_ERROR(template_->status());
  if (!options.tools.empty() && call_format_ == CallFormat::kNone) {
    return Unimplemented(
        "this model cannot take tools: its chat template writes no calls in the Hermes or the "
        "Llama 3 format. For JSON that fits a schema, use response_format.");
  }
  BERTH_ASSIGN_OR_RETURN(const jinja::Text text, template_->Render(messages, options));
  BERTH_ASSIGN_OR_RETURN(prompt.tokens, encoder_->Encode(text));
  if (!options.tools.empty()) prompt.reply.calls = call_format_;
  const ReplyFormat::Reasoning reasoning = ReasoningAfter(text);
  if (options.reads_reply &&
      (template_->knows_reasoning() || reasoning == ReplyFormat::Reasoning::kBegun)) {
    prompt.reply.reasoning = reasoning;
  }
  return prompt;
}

absl::StatusOr<std::string> TextInterface::Decode(std::span<const int32_t> tokens) const {
  const auto count = std::max<uint32_t>(vocabulary_size_, tokenizer_->spec().tokens_size());
  std::string text;
  for (const int32_t token : tokens) {
    if (static_cast<uint32_t>(token) >= count)
      return Invalid("token ", token, " is outside the model's vocabulary of ", count);
    text += tokenizer_->Spelling(token);
    if (text.size() > Tokenizer::kMaxTextBytes)
      return Invalid("the text has more than ", Tokenizer::kMaxTextBytes, " bytes");
  }
  return text;
}

std::vector<int32_t> TextInterface::ControlTokensIn(std::span<const std::string> texts) const {
  std::vector<int32_t> tokens;
  for (const text_model::AddedToken& token : tokenizer_->spec().added_tokens()) {
    const auto spells_it = [&](const std::string& text) {
      return absl::StrContains(text, tokenizer_->Spelling(token.id()));
    };
    if (token.special() && std::ranges::any_of(texts, spells_it)) tokens.push_back(token.id());
  }
  return tokens;
}

std::shared_ptr<const TokenTrie> TextInterface::Trie() const {
  std::call_once(has_trie_, [&] {
    std::vector<std::string_view> tokens;
    for (int32_t token = 0; token < static_cast<int32_t>(vocabulary_size_); ++token) {
      const bool is_tag = std::ranges::count(tag_tokens_, token) > 0;
      tokens.push_back(is_tag ? tokenizer_->Spelling(token) : tokenizer_->TokenBytes(token));
    }
    trie_ = std::make_shared<const TokenTrie>(tokens);
  });
  return trie_;
}

}  // namespace berth
