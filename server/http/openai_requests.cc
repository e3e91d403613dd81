#include "server/http/openai_requests.h"

#include <algorithm>

#include "base/json.h"
#include "base/status.h"
#include "server/http/errors.h"
#include "server/sampling_json.h"

namespace berth::http {
namespace {

using Keys = std::vector<std::string_view>;

// Clients send many parameters with the value that asks for nothing.
bool AsksForNothing(const Json& value) {
  const auto is = [&](const Keys& keys) { return std::ranges::count(keys, value.name()) > 0; };
  if (!value.present() ||
      is({"user", "metadata", "parallel_tool_calls", "prompt_cache_key", "safety_identifier"}))
    return true;
  if (is({"n", "best_of"})) return value.Number() == 1;
  if (is({"presence_penalty", "frequency_penalty", "top_logprobs"})) return value.Number() == 0;
  if (is({"echo", "store"})) return !value.Bool();
  if (is({"tools", "functions", "tool_calls", "annotations"})) return value.Elements().empty();
  if (is({"tool_choice", "function_call"}))
    return value.is_string() && (value.String() == "none" || value.String() == "auto");
  if (is({"logit_bias"})) return value.Members().empty();
  if (is({"response_format"})) return value["type"].String() == "text";
  return false;
}

absl::Status RefuseOthers(const Json& object, const Keys& implemented) {
  for (const Json& member : object.Members()) {
    if (std::ranges::count(implemented, member.name()) == 0 && !AsksForNothing(member))
      member.RejectAsUnsupported();
    BERTH_RETURN_IF_ERROR(Blame(member.status(), member.name()));
  }
  return object.status();
}

std::string ContentOf(const Json& content) {
  if (!content.is_array()) return content.String();
  std::string text;
  for (const Json& part : content.Elements()) {
    if (part["type"].String() != "text") part["type"].RejectAsUnsupported("text");
    absl::StrAppend(&text, text.empty() ? "" : "\n", part["text"].String());
  }
  return text;
}

absl::StatusOr<std::vector<ChatMessage>> MessagesOf(const Json& list) {
  if (!list.present()) list.Reject("and must be a list");
  std::vector<ChatMessage> messages;
  for (const Json& message : list.Elements()) {
    const std::string role = message["role"].String();
    if (role == "tool" || role == "function") message["role"].RejectAsUnsupported();
    BERTH_RETURN_IF_ERROR(Blame(RefuseOthers(message, {"role", "content"}), "messages"));
    messages.push_back({role == "developer" ? "system" : role, ContentOf(message["content"])});
  }
  BERTH_RETURN_IF_ERROR(Blame(list.status(), "messages"));
  return messages;
}

// A prompt is a string or a list of tokens, and there may be a list of prompts.
void AddPrompts(const Json& value, const GenerateRequest& settings,
                std::vector<GenerateRequest>& choices) {
  std::vector<Json> prompts = value.is_array() ? value.Elements() : std::vector<Json>();
  if (prompts.empty() || !(prompts[0].is_string() || prompts[0].is_array())) prompts = {value};
  if (prompts.size() > kMaxPrompts)
    return value.Reject(absl::StrCat("and may have ", kMaxPrompts, " prompts at most"));
  for (const Json& prompt : prompts) {
    GenerateRequest& choice = choices.emplace_back(settings);
    if (!prompt.is_array()) {
      choice.prompt = prompt.String();
      continue;
    }
    auto& tokens = choice.prompt.emplace<std::vector<int32_t>>();
    for (const Json& token : prompt.Elements())
      tokens.push_back(static_cast<int32_t>(token.Integer(0, INT32_MAX)));
  }
}

}  // namespace

absl::StatusOr<CompletionRequest> ReadCompletion(std::string_view body, bool is_chat) {
  BERTH_ASSIGN_OR_RETURN(const Json json, Json::Parse(body, "the request"));
  Keys keys = {"model", "stream", "stream_options", "max_completion_tokens",
               is_chat ? "messages" : "prompt"};
  keys.insert(keys.end(), kSamplingKeys.begin(), kSamplingKeys.end());
  // A chat's is a flag, and a completion's is a count.
  if (is_chat && !json["logprobs"].Bool(false)) keys.emplace_back("logprobs");
  BERTH_RETURN_IF_ERROR(RefuseOthers(json, keys));

  CompletionRequest request = {is_chat, json["model"].String()};
  request.streams = json["stream"].Bool(false);
  request.streams_usage = json["stream_options"]["include_usage"].Bool(false);
  // That API's defaults. A chat goes on until it stops, or fills the context.
  GenerateRequest settings = {.max_tokens = is_chat ? UINT32_MAX : 16, .temperature = 1};
  ReadSampling(json, settings);
  settings.max_tokens = json["max_completion_tokens"].Integer(1, UINT32_MAX, settings.max_tokens);
  BERTH_RETURN_IF_ERROR(json.status());
  if (is_chat) {
    BERTH_ASSIGN_OR_RETURN(request.choices.emplace_back(settings).prompt,
                           MessagesOf(json["messages"]));
  } else {
    AddPrompts(json["prompt"], settings, request.choices);
  }
  BERTH_RETURN_IF_ERROR(Blame(json.status(), "prompt"));
  return request;
}

absl::StatusOr<EmbeddingRequest> ReadEmbedding(std::string_view body) {
  BERTH_ASSIGN_OR_RETURN(const Json json, Json::Parse(body, "the request"));
  BERTH_RETURN_IF_ERROR(RefuseOthers(json, {"model", "input", "encoding_format", "truncate"}));
  const std::string format = json["encoding_format"].String("float");
  if (format != "float" && format != "base64")
    json["encoding_format"].RejectAsUnsupported("float and base64");
  EmbeddingRequest request = {json["model"].String(), StringsIn(json["input"]),
                              json["truncate"].Bool(false), format == "base64"};
  BERTH_RETURN_IF_ERROR(json.status());
  return request;
}

}  // namespace berth::http
