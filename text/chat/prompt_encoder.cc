#include "text/chat/prompt_encoder.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/chat.h"
#include "text/unicode.h"

namespace berth {
namespace {

constexpr size_t kMaxOrdinaryMarkers = 32;
constexpr size_t kMaxMarkerBytes = 64;
constexpr size_t kMaxSampleBytes = 16 << 10;

// Runs of spaces and plain words can be added tokens too, and those are a message's to use.
bool LooksLikeATurnMarker(std::string_view text) {
  const bool is_bracketed = (text.starts_with('<') && text.ends_with('>')) ||
                            (text.starts_with('[') && text.ends_with(']'));
  return is_bracketed && text.size() <= kMaxMarkerBytes && text != kReasoningStart &&
         text != kReasoningEnd;
}

// The prompt with the request's text blotted out. White space stays, since a marker may strip it.
std::string TemplatesOwnText(const jinja::Text& prompt) {
  std::string text(prompt.bytes());
  for (size_t at = 0, length = 0; at < text.size(); at += length) {
    length = FirstCharacter(prompt.bytes().substr(at)).length;
    if (prompt.OriginAt(at) == jinja::Origin::kRequest &&
        !TrimLeft(prompt.bytes().substr(at, length)).empty()) {
      std::fill_n(&text[at], length, '\0');
    }
  }
  return text;
}

}  // namespace

PromptEncoder::PromptEncoder(const Tokenizer& tokenizer, std::string_view sample)
    : tokenizer_(tokenizer) {
  for (const text_model::AddedToken& token : tokenizer.spec().added_tokens()) {
    const std::string& spelling = tokenizer.spec().tokens(token.id());
    if (!token.special()) {
      if (ordinary_markers_.size() == kMaxOrdinaryMarkers || !LooksLikeATurnMarker(spelling) ||
          !absl::StrContains(sample.substr(0, kMaxSampleBytes), spelling)) {
        continue;
      }
      ordinary_markers_.push_back(spelling);
    }
    if (!absl::StrContains(spelling, '\0')) markers_.Add(spelling, token);
  }
}

absl::StatusOr<std::vector<int32_t>> PromptEncoder::Encode(const jinja::Text& prompt) const {
  if (prompt.size() > Tokenizer::kMaxTextBytes) {
    return Invalid("the prompt is too long: it has ", prompt.size(), " bytes, and the limit is ",
                   Tokenizer::kMaxTextBytes);
  }
  if (!IsValidUtf8(prompt.bytes())) return Invalid("the conversation is not valid UTF-8");
  const std::string own = TemplatesOwnText(prompt);
  std::vector<int32_t> tokens;
  bool is_start = true;
  for (const AddedTokens::Run& run : markers_.Split(own, ControlTokens::kParse)) {
    const std::string_view text =
        run.text.empty() ? ""
                         : prompt.bytes().substr(run.text.data() - own.data(), run.text.size());
    BERTH_RETURN_IF_ERROR(AppendAsText(text, std::exchange(is_start, false), tokens));
    if (run.token) tokens.push_back(*run.token);
  }
  return tokens;
}

// The tokenizer would take an ordinary marker as its token, so it gets one in two parts.
absl::Status PromptEncoder::AppendAsText(std::string_view text, bool is_start,
                                         std::vector<int32_t>& tokens) const {
  std::vector<size_t> ends = {text.size()};
  for (const std::string_view marker : ordinary_markers_) {
    for (size_t at = 0; (at = text.find(marker, at)) != std::string_view::npos;)
      ends.push_back(++at);
  }
  std::ranges::sort(ends);
  size_t begin = 0;
  for (const size_t end : ends) {
    BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> part,
                           tokenizer_.Encode(text.substr(begin, end - begin),
                                             ControlTokens::kTreatAsText, is_start && begin == 0));
    tokens.insert(tokens.end(), part.begin(), part.end());
    begin = end;
  }
  return absl::OkStatus();
}

}  // namespace berth
