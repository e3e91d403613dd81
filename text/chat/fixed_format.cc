#include "text/chat/fixed_format.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "text/unicode.h"

namespace berth {
namespace {

using text_model::ChatFormat;

// A turn is start, role, header_end, after_header, content, end, after_end.
struct Style {
  std::string_view start;
  std::string_view header_end;
  std::string_view after_header;
  std::string_view end;
  std::string_view after_end;
  bool trims_content;
};
constexpr Style kChatMl = {"<|im_start|>", "", "\n", "<|im_end|>", "\n", false};
constexpr Style kLlama3 = {
    "<|start_header_id|>", "<|end_header_id|>", "\n\n", "<|eot_id|>", "", true};

const Style& StyleOf(const ChatFormat& format) {
  return format.style() == ChatFormat::STYLE_LLAMA3 ? kLlama3 : kChatMl;
}

// Collects text and encodes each stretch between two markers as a whole, as
// tokenizing the rendered template would.
class Transcript {
 public:
  explicit Transcript(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void AddText(std::string_view text) { text_.append(text); }

  void AddMarker(std::string_view marker) {
    if (marker.empty()) return;
    Encode(std::exchange(text_, {}), ControlTokens::kTreatAsText);
    Encode(marker, ControlTokens::kParse);
  }

  absl::StatusOr<std::vector<int32_t>> Finish() && {
    Encode(text_, ControlTokens::kTreatAsText);
    BERTH_RETURN_IF_ERROR(status_);
    return std::move(tokens_);
  }

 private:
  void Encode(std::string_view text, ControlTokens control_tokens) {
    const auto encoded = tokenizer_.Encode(text, control_tokens, /*is_start=*/tokens_.empty());
    status_.Update(encoded.status());
    if (encoded.ok()) tokens_.insert(tokens_.end(), encoded->begin(), encoded->end());
  }

  const Tokenizer& tokenizer_;
  std::string text_;
  std::vector<int32_t> tokens_;
  absl::Status status_;
};

bool UsesTools(const ChatMessage& message) {
  return message.role == "tool" || !message.tool_calls.empty();
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> EncodeInFixedFormat(const ChatFormat& format,
                                                         const Tokenizer& tokenizer,
                                                         std::span<const ChatMessage> messages,
                                                         const ChatOptions& options) {
  if (format.style() != ChatFormat::STYLE_CHATML && format.style() != ChatFormat::STYLE_LLAMA3) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "this model has no chat template. Give it a plain prompt, without --chat or "
                 "--system.");
  }
  if (!options.tools.empty() || !options.template_arguments.empty() ||
      std::ranges::any_of(messages, UsesTools)) {
    return Unimplemented(
        "tools and chat_template_kwargs need the model's chat template, and this calbin is from "
        "before Berth stored it. Compile the model again.");
  }
  const Style& style = StyleOf(format);
  Transcript transcript(tokenizer);
  const auto open_turn = [&](std::string_view role) {
    transcript.AddMarker(style.start);
    transcript.AddText(role);
    transcript.AddMarker(style.header_end);
    transcript.AddText(style.after_header);
  };
  bool first = true;
  const auto add_turn = [&](std::string_view role, std::string_view content) {
    open_turn(role);
    if (std::exchange(first, false)) transcript.AddText(format.system_preamble());
    transcript.AddText(style.trims_content ? TrimLeft(TrimRight(content)) : content);
    transcript.AddMarker(style.end);
    transcript.AddText(style.after_end);
  };

  transcript.AddMarker(format.opening());
  if (messages[0].role != "system" && format.has_default_system()) {
    add_turn("system", format.default_system());
  }
  for (const ChatMessage& message : messages) add_turn(message.role, message.content);
  open_turn("assistant");
  return std::move(transcript).Finish();
}

}  // namespace berth
