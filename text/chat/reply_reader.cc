#include "text/chat/reply_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"

namespace berth {

using Reasoning = ReplyFormat::Reasoning;

ReplyReader::ReplyReader(ReplyFormat format, std::vector<std::string> tool_names)
    : format_(format),
      tool_names_(std::move(tool_names)),
      state_(format.reasoning == Reasoning::kNone ? State::kBeforeContent
                                                  : State::kBeforeReasoning),
      drops_space_(format.reasoning == Reasoning::kBegun) {}

void ReplyReader::Read(std::string_view text, bool is_last, Parts& parts) {
  held_ += text;
  while (Step(is_last, parts)) {
  }
}

void ReplyReader::Enter(State state, size_t bytes_to_drop, bool drops_space) {
  state_ = state;
  held_.erase(0, bytes_to_drop);
  drops_space_ = drops_space;
  scanned_ = 0;
  is_in_string_ = false;
}

bool ReplyReader::Step(bool is_last, Parts& parts) {
  if (drops_space_) absl::StripLeadingAsciiWhitespace(&held_);
  if (held_.empty()) return false;
  drops_space_ = false;
  const std::string_view start = absl::StripLeadingAsciiWhitespace(held_);
  switch (state_) {
    case State::kBeforeReasoning:
      if (start.starts_with(kReasoningStart)) {
        Enter(State::kReasoning, held_.size() - start.size() + kReasoningStart.size(), true);
        return true;
      }
      if (kReasoningStart.starts_with(start) && !is_last) return false;
      state_ = format_.reasoning == Reasoning::kBegun ? State::kReasoning : State::kBeforeContent;
      return true;
    case State::kReasoning:
      if (!ReadUpTo(kReasoningEnd, is_last, parts.reasoning)) return false;
      Enter(State::kBeforeContent, held_.find(kReasoningEnd) + kReasoningEnd.size(), true);
      return true;
    case State::kBeforeContent:
      if (format_.calls == CallFormat::kBare && start.empty() && !is_last) return false;
      state_ = format_.calls == CallFormat::kBare && start.starts_with('{') ? State::kBareCall
                                                                            : State::kContent;
      return true;
    case State::kContent:
      if (format_.calls != CallFormat::kTagged) {
        parts.content += std::exchange(held_, {});
        return false;
      }
      if (!ReadUpTo(kCallStart, is_last, parts.content)) return false;
      Enter(State::kTaggedCall, 0, false);
      return true;
    case State::kTaggedCall:
      return ReadTaggedCall(is_last, parts);
    case State::kBareCall:
      if (!is_last) return false;
      if (const auto call = ParseCall(held_);
          call && std::ranges::count(tool_names_, call->name) > 0) {
        parts.calls.push_back(*call);
        held_.clear();
      }
      state_ = State::kContent;
      return true;
  }
  return false;
}

bool ReplyReader::ReadUpTo(std::string_view tag, bool is_last, std::string& out) {
  const std::string_view held = held_;
  size_t end = held.find(tag);
  const bool is_found = end != std::string_view::npos;
  if (!is_found && !is_last) {
    end = held.size() - std::min(held.size(), tag.size());
    while (!tag.starts_with(held.substr(end))) ++end;
  }
  const std::string_view text =
      is_found || !is_last ? absl::StripTrailingAsciiWhitespace(held.substr(0, end)) : held;
  out += text;
  held_.erase(0, text.size());
  return is_found;
}

// The end tag counts only outside JSON strings.
bool ReplyReader::ReadTaggedCall(bool is_last, Parts& parts) {
  const std::string_view held = held_;
  const size_t begin = held.find(kCallStart) + kCallStart.size();
  for (scanned_ = std::max(scanned_, begin); scanned_ < held.size(); ++scanned_) {
    const std::string_view rest = held.substr(scanned_);
    if (!is_in_string_ && kCallEnd.starts_with(rest.substr(0, kCallEnd.size()))) break;
    if (rest[0] == '"') is_in_string_ = !is_in_string_;
    if (rest[0] == '\\' && is_in_string_) ++scanned_;
  }
  const size_t end = scanned_ + kCallEnd.size();
  if (end > held.size() && !is_last) return false;
  const std::optional<ToolCall> call = ParseCall(held.substr(begin, scanned_ - begin));
  if (call) {
    parts.calls.push_back(*call);
  } else {
    parts.content += held.substr(0, end);
  }
  Enter(State::kContent, end, call.has_value());
  return true;
}

std::optional<ToolCall> ReplyReader::ParseCall(std::string_view text) const {
  const JsonValue call = JsonValue::Parse(text, "").value_or(JsonValue());
  const auto* name = call["name"].As<std::string>();
  JsonValue arguments = call[call.Find("arguments") != nullptr ? "arguments" : "parameters"];
  // Small models sometimes put the object in a string.
  if (const auto* quoted = arguments.As<std::string>())
    arguments = JsonValue::Parse(*quoted, "").value_or(arguments);
  if (arguments.is_null() && format_.calls == CallFormat::kTagged)
    arguments = {JsonValue::Object()};
  if (name == nullptr || arguments.As<JsonValue::Object>() == nullptr) return std::nullopt;
  return ToolCall{.name = *name, .arguments = arguments.Dump()};
}

}  // namespace berth
