#include "text/chat.h"

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/pattern.h"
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

// The first match of `pattern`, as the contents of a Jinja string.
std::optional<std::string> FindLiteral(std::string_view pattern, std::string_view jinja) {
  const auto matches = Pattern::Compile(pattern)->FindAll(jinja);
  if (!matches.ok() || matches->empty()) return std::nullopt;
  const auto [begin, end] = matches->front();
  std::string text;
  if (!absl::CUnescape(jinja.substr(begin, end - begin), &text) || !IsValidUtf8(text)) return {};
  return text;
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

absl::Status CheckMessages(std::span<const ChatMessage> messages) {
  if (messages.empty()) return Invalid("the conversation has no messages");
  for (const ChatMessage& message : messages) {
    if (message.role != "system" && message.role != "user" && message.role != "assistant") {
      return Invalid("a message has the role ", Quoted(message.role),
                     ", which must be system, user or assistant");
    }
    if (!IsValidUtf8(message.content)) return Invalid("a message is not valid UTF-8");
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<ChatFormat> RecognizeChatFormat(std::string_view jinja, std::string_view bos_token) {
  const auto has = [&](std::string_view text) { return absl::StrContains(jinja, text); };
  ChatFormat format;
  if (has("bos_token")) format.set_opening(bos_token);
  if (has(kLlama3.start) && has(kLlama3.end)) {
    format.set_style(ChatFormat::STYLE_LLAMA3);
    // Llama 3.1 and later always have a system turn, which opens with two dates.
    // Today's is the template's fixed default, so that prompts do not change daily.
    const auto cutoff = FindLiteral(R"(Cutting Knowledge Date: [\w ]+)", jinja);
    const auto today = FindLiteral(R"(date_string = ["']\K[\w ]+)", jinja);
    if (cutoff && today) {
      format.set_default_system("");
      format.set_system_preamble(absl::StrCat(*cutoff, "\nToday Date: ", *today, "\n\n"));
    }
    return format;
  }
  // A format with <|im_sep|> shares ChatML's markers and not its layout.
  if (!has(kChatMl.start) || !has(kChatMl.end) || has("<|im_sep|>")) return std::nullopt;
  format.set_style(ChatFormat::STYLE_CHATML);
  // A whole system turn inside one string, with no expression spliced into it.
  if (const auto system = FindLiteral(
          R"(<\|im_start\|>system(\n|\\n)\K(?:\\.|\w'\w|(?!\{[{%])[^'"\\])+?(?=<\|im_end\|>))",
          jinja)) {
    format.set_default_system(*system);
  }
  return format;
}

absl::StatusOr<std::vector<int32_t>> EncodeChat(const ChatFormat& format,
                                                const Tokenizer& tokenizer,
                                                std::span<const ChatMessage> messages) {
  if (format.style() != ChatFormat::STYLE_CHATML && format.style() != ChatFormat::STYLE_LLAMA3) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "this model has no chat template in the ChatML or Llama 3 format. Give it a "
                 "plain prompt, without --chat or --system.");
  }
  BERTH_RETURN_IF_ERROR(CheckMessages(messages));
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

std::string_view EndOfTurnMarker(const ChatFormat& format) { return StyleOf(format).end; }

}  // namespace berth
