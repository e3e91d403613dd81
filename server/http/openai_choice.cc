#include "server/http/openai_choice.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/utf8.h"

namespace berth::http {
namespace {

using nlohmann::json;

// A token that is only part of a character is written as that API writes it.
std::string NameOf(const TokenLogprob& token) {
  if (token.bytes.empty()) return absl::StrCat("token_id:", token.token);
  if (IsValidUtf8(token.bytes)) return token.bytes;
  std::string name = "bytes:";
  for (const char byte : token.bytes)
    absl::StrAppend(&name, "\\x", absl::Hex(static_cast<uint8_t>(byte), absl::kZeroPad2));
  return name;
}

json EntryOf(const TokenLogprob& token) {
  return {{"token", NameOf(token)},
          {"logprob", token.logprob},
          {"bytes", std::vector<uint8_t>(token.bytes.begin(), token.bytes.end())}};
}

std::vector<std::string> NamesOf(const JsonValue::Array& tools) {
  std::vector<std::string> names;
  for (const JsonValue& tool : tools) names.push_back(*tool["function"]["name"].As<std::string>());
  return names;
}

}  // namespace

std::string NewId(std::string_view prefix) {
  std::random_device random;
  return absl::StrCat(prefix, absl::Hex(random(), absl::kZeroPad8),
                      absl::Hex(random(), absl::kZeroPad8));
}

Choice::Choice(const CompletionRequest& request, size_t index, std::string echo)
    : request_(request), index_(index), parts_{.content = std::move(echo)} {}

void Choice::Add(const AnswerPart& part) {
  scores_.insert(scores_.end(), part.prompt_scores.begin(), part.prompt_scores.end());
  finish_reason_ = request_.only_echoes ? FinishReason::kLength : part.finish_reason;
  if (request_.only_echoes) return;
  if (!reader_) reader_.emplace(part.reply_format, NamesOf(request_.settings.chat.tools));
  if (part.start && index_ == request_.progress.choice && !request_.resumed.answered.empty()) {
    // The client has had the chunks of this text.
    reader_->Read(part.start->earlier_text, /*is_last=*/false, parts_);
    calls_taken_ = std::exchange(parts_, {}).calls.size();
    is_first_chunk_ = false;
    characters_scored_ = request_.progress.characters_scored;
  }
  if (part.score) scores_.push_back(*part.score);
  reader_->Read(part.text, part.is_last, parts_);
}

json Choice::Take() {
  json choice = {{"index", index_}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
  if (request_.is_chat) {
    choice[request_.streams ? "delta" : "message"] = TakeMessage();
  } else {
    choice["text"] = parts_.content;
  }
  if (request_.settings.top_logprobs)
    choice["logprobs"] = request_.is_chat ? TakeChatLogprobs() : TakeCompletionLogprobs();
  if (finish_reason_ == FinishReason::kLength) choice["finish_reason"] = "length";
  if (finish_reason_ == FinishReason::kStop)
    choice["finish_reason"] = calls_taken_ > 0 ? "tool_calls" : "stop";
  parts_ = {};
  is_first_chunk_ = false;
  return choice;
}

json Choice::TakeMessage() {
  json message = {{"content", parts_.content}};
  // Clients join the deltas, roles included.
  if (is_first_chunk_) message["role"] = "assistant";
  if (!parts_.reasoning.empty()) message["reasoning_content"] = parts_.reasoning;
  for (const ToolCall& call : parts_.calls) {
    json entry = {{"id", NewId("call_")},
                  {"type", "function"},
                  {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (request_.streams) entry["index"] = calls_taken_;
    ++calls_taken_;
    message["tool_calls"].push_back(std::move(entry));
  }
  if (parts_.content.empty() && calls_taken_ > 0) message["content"] = nullptr;
  return message;
}

json Choice::TakeChatLogprobs() {
  json content = json::array();
  for (const ScoredToken& scored : std::exchange(scores_, {})) {
    json entry = EntryOf(scored);
    entry["top_logprobs"] = json::array();
    for (const TokenLogprob& other : scored.likeliest)
      entry["top_logprobs"].push_back(EntryOf(other));
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}};
}

json Choice::TakeCompletionLogprobs() {
  json lists;
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
    lists[key] = json::array();
  // Nothing comes before a prompt's first token, so it has no probability.
  bool is_unscored = is_first_chunk_ && request_.echoes;
  for (const ScoredToken& scored : std::exchange(scores_, {})) {
    json top = json::object();
    for (const TokenLogprob& other : scored.likeliest) top.emplace(NameOf(other), other.logprob);
    top.emplace(NameOf(scored), scored.logprob);
    lists["tokens"].push_back(NameOf(scored));
    lists["token_logprobs"].push_back(is_unscored ? json() : json(scored.logprob));
    lists["top_logprobs"].push_back(is_unscored ? json() : std::move(top));
    lists["text_offset"].push_back(characters_scored_);
    characters_scored_ +=
        std::ranges::count_if(scored.bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
    is_unscored = false;
  }
  return lists;
}

}  // namespace berth::http
