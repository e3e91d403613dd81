#include "server/http/openai_tokens.h"

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "server/http/openai_chat.h"
#include "server/http/openai_parameters.h"
#include "server/sampling_json.h"
#include "text/text_interface.h"

namespace berth::http {
namespace {

absl::StatusOr<std::shared_ptr<const TextInterface>> TextOf(const Session& session,
                                                            const std::string& model) {
  BERTH_ASSIGN_OR_RETURN(ModelSignature signature, session.Describe(model));
  if (signature.text == nullptr)
    return absl::FailedPreconditionError("this model was compiled without a tokenizer");
  return std::move(signature.text);
}

absl::StatusOr<std::vector<int32_t>> PromptTokens(const TextInterface& text, const Json& json) {
  BERTH_RETURN_IF_ERROR(RefuseOthers(json, {"model", "prompt", "add_special_tokens"}));
  const std::string prompt = json["prompt"].String();
  const bool adds_tokens = json["add_special_tokens"].Bool(true);
  BERTH_RETURN_IF_ERROR(json.status());
  return adds_tokens ? text.tokenizer().EncodePrompt(prompt) : text.tokenizer().Encode(prompt);
}

absl::StatusOr<std::vector<int32_t>> ChatTokens(const TextInterface& text, const Json& json,
                                                std::string_view body) {
  Keys keys(kChatKeys.begin(), kChatKeys.end());
  keys.emplace_back("model");
  BERTH_RETURN_IF_ERROR(RefuseOthers(json, keys));
  GenerateRequest request;
  BERTH_RETURN_IF_ERROR(ReadChat(json, body, request));
  BERTH_ASSIGN_OR_RETURN(
      TextInterface::ChatPrompt prompt,
      text.EncodeChat(std::get<std::vector<ChatMessage>>(request.prompt), request.chat));
  return std::move(prompt.tokens);
}

absl::StatusOr<Response> Tokenize(const Request& call) {
  BERTH_RETURN_IF_ERROR(call.session.Need(Role::kInference));
  BERTH_ASSIGN_OR_RETURN(const Json json, Json::Parse(call.body, "the request"));
  const std::string model = json["model"].String();
  BERTH_RETURN_IF_ERROR(json.status());
  BERTH_ASSIGN_OR_RETURN(const auto text, TextOf(call.session, model));
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens, json["messages"].present()
                                                                ? ChatTokens(*text, json, call.body)
                                                                : PromptTokens(*text, json));
  return Response{absl::StrCat(R"({"count":)", tokens.size(), R"(,"tokens":[)",
                               absl::StrJoin(tokens, ","), "]}\n")};
}

absl::StatusOr<Response> Detokenize(const Request& call) {
  BERTH_RETURN_IF_ERROR(call.session.Need(Role::kInference));
  BERTH_ASSIGN_OR_RETURN(const Json json, Json::Parse(call.body, "the request"));
  BERTH_RETURN_IF_ERROR(RefuseOthers(json, {"model", "tokens"}));
  const std::string model = json["model"].String();
  if (!json["tokens"].present()) json["tokens"].Reject("and must be a list");
  const std::vector<int32_t> tokens = TokensIn(json["tokens"]);
  BERTH_RETURN_IF_ERROR(json.status());
  BERTH_ASSIGN_OR_RETURN(const auto text, TextOf(call.session, model));
  BERTH_ASSIGN_OR_RETURN(const std::string prompt, text->Decode(tokens));
  return Response{absl::StrCat(R"({"prompt":)", JsonString(prompt), "}\n")};
}

}  // namespace

std::vector<Route> TokenRoutes() {
  return {{Route::kPost, "/tokenize", Tokenize}, {Route::kPost, "/detokenize", Detokenize}};
}

}  // namespace berth::http
