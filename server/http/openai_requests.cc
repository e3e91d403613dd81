#include "server/http/openai_requests.h"

#include <algorithm>

#include "base/json.h"
#include "base/status.h"
#include "server/http/errors.h"
#include "server/http/openai_chat.h"
#include "server/http/openai_parameters.h"
#include "server/sampling_json.h"
#include "text/text_stream.h"

namespace berth::http {
namespace {

// A prompt is a string or a list of tokens, and there may be a list of prompts.
std::vector<GenerateRequest::Prompt> PromptsOf(const Json& value) {
  std::vector<Json> given = value.is_array() ? value.Elements() : std::vector<Json>();
  if (given.empty() || !(given[0].is_string() || given[0].is_array())) given = {value};
  if (given.size() > kMaxChoices) {
    value.Reject(absl::StrCat("and may have ", kMaxChoices, " prompts at most"));
    return {};
  }
  std::vector<GenerateRequest::Prompt> prompts;
  for (const Json& prompt : given) {
    if (prompt.is_array()) {
      prompts.emplace_back(TokensIn(prompt));
    } else {
      prompts.emplace_back(prompt.String());
    }
  }
  return prompts;
}

absl::Status ReadResponseFormat(const Json& format, std::string_view body,
                                GenerateRequest& request) {
  const std::string type = format.present() ? format["type"].String() : "text";
  if (type != "text" && type != "json_object" && type != "json_schema")
    format["type"].RejectAsUnsupported("text, json_object and json_schema");
  // A schema in another place must not pass for "any object".
  BERTH_RETURN_IF_ERROR(
      RefuseOthers(format, type == "json_schema" ? Keys{"type", "json_schema"} : Keys{"type"}));
  if (type == "json_object")
    request.schema = JsonValue{JsonValue::Object{{"type", {std::string("object")}}}};
  if (type != "json_schema") return absl::OkStatus();
  const Json schema = format["json_schema"]["schema"];
  if (!schema.is_object()) schema.Reject("and must be an object");
  BERTH_RETURN_IF_ERROR(format.status());
  BERTH_ASSIGN_OR_RETURN(const JsonValue ordered, JsonValue::Parse(body, "the request"));
  request.schema = ordered["response_format"]["json_schema"]["schema"];
  return absl::OkStatus();
}

// A chat has a flag and a count, and a completion has just a count.
void ReadLogprobs(const Json& json, CompletionRequest& request) {
  const Json count = json[request.is_chat ? "top_logprobs" : "logprobs"];
  const auto likeliest = static_cast<uint32_t>(count.Integer(0, kMaxTopLogprobs, 0));
  if (request.is_chat ? json["logprobs"].Bool(false) : count.present()) {
    request.settings.top_logprobs = likeliest;
    request.settings.scores_prompt = request.echoes;
  } else if (likeliest > 0) {
    count.Reject("which needs logprobs to be true");
  }
}

void ReadProgress(const Json& checkpoint, CompletionRequest& request) {
  if (!checkpoint.present()) return;
  if (!request.streams) checkpoint.Reject("which needs stream to be true");
  const auto count = [&](const char* key) {
    return static_cast<size_t>(checkpoint[key].Integer(0, INT32_MAX));
  };
  request.progress = {checkpoint["id"].String(),
                      checkpoint["created"].Integer(0, INT64_MAX),
                      static_cast<size_t>(checkpoint["choice"].Integer(
                          0, static_cast<int64_t>(request.choice_count()) - 1)),
                      count("prompt_tokens"),
                      count("reused_tokens"),
                      count("new_tokens"),
                      count("characters_scored")};
  ReadCheckpoint(checkpoint, request.resumed);
}

Keys KeysOfCompletion(bool is_chat) {
  Keys keys = {"model", "stream",   "stream_options",  "max_completion_tokens",
               "n",     "logprobs", "response_format", "resume"};
  keys.insert(keys.end(), kSamplingKeys.begin(), kSamplingKeys.end());
  if (is_chat) {
    keys.insert(keys.end(), kChatKeys.begin(), kChatKeys.end());
    keys.emplace_back("top_logprobs");
  } else {
    keys.insert(keys.end(), {"prompt", "echo"});
  }
  return keys;
}

}  // namespace

GenerateRequest CompletionRequest::ForChoice(size_t index) const {
  GenerateRequest choice = settings;
  choice.prompt = prompts[index / choices_per_prompt];
  if (choice.seed) *choice.seed += index % choices_per_prompt;
  if (index == progress.choice && !resumed.answered.empty()) {
    choice.answered = resumed.answered;
    choice.seed = resumed.seed;
    choice.digest = resumed.digest;
  }
  return choice;
}

absl::StatusOr<CompletionRequest> ReadCompletion(std::string_view body, bool is_chat) {
  BERTH_ASSIGN_OR_RETURN(const Json json, Json::Parse(body, "the request"));
  BERTH_RETURN_IF_ERROR(RefuseOthers(json, KeysOfCompletion(is_chat)));

  CompletionRequest request = {is_chat, json["model"].String()};
  request.streams = json["stream"].Bool(false);
  request.streams_usage = json["stream_options"]["include_usage"].Bool(false);
  request.echoes = json["echo"].Bool(false);
  request.choices_per_prompt = json["n"].Integer(1, kMaxChoices, 1);
  // That API's defaults. A chat goes on until it stops, or fills the context.
  GenerateRequest& settings = request.settings;
  settings = {.max_tokens = is_chat ? UINT32_MAX : 16, .temperature = 1};
  ReadSampling(json, settings, /*fewest_tokens=*/request.echoes ? 0 : 1);
  settings.max_tokens = json["max_completion_tokens"].Integer(1, UINT32_MAX, settings.max_tokens);
  request.only_echoes = settings.max_tokens == 0;
  settings.max_tokens = std::max(settings.max_tokens, 1U);
  ReadLogprobs(json, request);
  BERTH_RETURN_IF_ERROR(json.status());
  BERTH_RETURN_IF_ERROR(Blame(TextStream::CheckStopStrings(settings.stop_strings), "stop"));
  BERTH_RETURN_IF_ERROR(
      Blame(ReadResponseFormat(json["response_format"], body, settings), "response_format"));
  if (is_chat) {
    BERTH_RETURN_IF_ERROR(ReadChat(json, body, settings));
    request.prompts.push_back(std::exchange(settings.prompt, {}));
  } else {
    request.prompts = PromptsOf(json["prompt"]);
  }
  BERTH_RETURN_IF_ERROR(Blame(json.status(), "prompt"));
  if (request.choice_count() > kMaxChoices) {
    return Blame(Invalid("n times the number of prompts is ", request.choice_count(),
                         ", and the limit is ", kMaxChoices),
                 "n");
  }
  ReadProgress(json["resume"], request);
  BERTH_RETURN_IF_ERROR(Blame(json.status(), "resume"));
  return request;
}

absl::StatusOr<EmbeddingRequest> ReadEmbedding(std::string_view body) {
  BERTH_ASSIGN_OR_RETURN(const Json json, Json::Parse(body, "the request"));
  BERTH_RETURN_IF_ERROR(
      RefuseOthers(json, {"model", "input", "encoding_format", "truncate", "dimensions"}));
  const Json input = json["input"];
  if (input.is_array()) {
    const std::vector<Json> items = input.Elements();
    if (!items.empty() && items[0].present() && !items[0].is_string() && !items[0].is_object()) {
      input.Reject(
          "and must be a string or a list of strings. Token ids are refused, since clients make "
          "them with another model's tokenizer. In LangChain, set "
          "check_embedding_ctx_length=False.");
      return Blame(json.status(), "input");
    }
  }
  const std::string format = json["encoding_format"].String("float");
  if (format != "float" && format != "base64")
    json["encoding_format"].RejectAsUnsupported("float and base64");
  EmbeddingRequest request = {json["model"].String(), StringsIn(input),
                              json["truncate"].Bool(false), format == "base64",
                              static_cast<size_t>(json["dimensions"].Integer(1, UINT32_MAX, 0))};
  BERTH_RETURN_IF_ERROR(json.status());
  return request;
}

}  // namespace berth::http
