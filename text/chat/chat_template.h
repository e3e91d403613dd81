#ifndef BERTH_TEXT_CHAT_CHAT_TEMPLATE_H_
#define BERTH_TEXT_CHAT_CHAT_TEMPLATE_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/text_model.pb.h"
#include "text/chat.h"
#include "text/jinja/template.h"

namespace berth {

// A model's own chat template, with the variables that transformers gives it. It finds out how the
// model writes turns and calls by rendering sample conversations. Thread-safe.
class ChatTemplate {
 public:
  // `spec` is untrusted. If it does not parse, Render() says so.
  explicit ChatTemplate(const text_model::ChatTemplate& spec);

  absl::Status status() const { return plain_.status(); }

  // The conversation so far, up to the start of the assistant's answer. All that came from the
  // arguments has the origin kRequest, except for the roles, which the caller must have checked.
  absl::StatusOr<jinja::Text> Render(std::span<const ChatMessage> messages,
                                     const ChatOptions& options) const;

  // A short conversation, and what follows the assistant's answer in one. Empty if the template
  // refuses to render them.
  std::string SampleConversation() const;
  std::string TextAfterAnswer() const;

  CallFormat FindCallFormat() const;
  bool knows_reasoning() const { return knows_reasoning_; }

 private:
  absl::StatusOr<jinja::Text> Run(std::span<const ChatMessage> messages, const ChatOptions& options,
                                  bool opens_answer) const;
  std::string Sample(const std::vector<ChatMessage>& messages, const ChatOptions& options,
                     bool opens_answer) const;

  absl::StatusOr<jinja::Template> plain_;
  absl::StatusOr<jinja::Template> with_tools_;
  JsonValue::Object special_tokens_;
  bool knows_reasoning_;
};

}  // namespace berth

#endif  // BERTH_TEXT_CHAT_CHAT_TEMPLATE_H_
