#include "server/http/openai_chat.h"

#include <set>

#include "base/status.h"
#include "server/http/errors.h"
#include "server/http/openai_parameters.h"

namespace berth::http {
namespace {

std::string ContentOf(const Json& content) {
  if (!content.is_array()) return content.String();
  std::string text;
  for (const Json& part : content.Elements()) {
    if (part["type"].String() != "text") part["type"].RejectAsUnsupported("text");
    absl::StrAppend(&text, text.empty() ? "" : "\n", part["text"].String());
  }
  return text;
}

// The member `function` of a tool, a call or a choice.
Json FunctionOf(const Json& object) {
  if (object["type"].String("function") != "function")
    object["type"].RejectAsUnsupported("function");
  return object["function"];
}

absl::StatusOr<ChatMessage> MessageOf(const Json& json) {
  // The openai package adds `parsed` to a message that it has checked against a schema.
  BERTH_RETURN_IF_ERROR(RefuseOthers(json, {"role", "content", "name", "tool_calls", "tool_call_id",
                                            "reasoning_content", "reasoning", "parsed"}));
  const std::string role = json["role"].String();
  if (role == "function") json["role"].RejectAsUnsupported("tool");
  const bool is_silent = role == "assistant" && !json["content"].present();
  ChatMessage message = {
      .role = role == "developer" ? "system" : role,
      .content = is_silent ? "" : ContentOf(json["content"]),
      .name = json["name"].String(""),
      .reasoning = json["reasoning_content"].String(json["reasoning"].String("")),
      .tool_call_id = json["tool_call_id"].String("")};
  for (const Json& call : json["tool_calls"].Elements()) {
    const Json function = FunctionOf(call);
    message.tool_calls.push_back(
        {call["id"].String(""), function["name"].String(), function["arguments"].String("")});
  }
  BERTH_RETURN_IF_ERROR(json.status());
  return message;
}

absl::StatusOr<std::vector<ChatMessage>> MessagesOf(const Json& list) {
  if (!list.present()) list.Reject("and must be a list");
  std::vector<ChatMessage> messages;
  for (const Json& message : list.Elements()) {
    BERTH_ASSIGN_OR_RETURN(messages.emplace_back(), MessageOf(message));
  }
  BERTH_RETURN_IF_ERROR(list.status());
  return messages;
}

// Returns their names.
std::set<std::string> CheckTools(const Json& list) {
  std::set<std::string> names;
  const std::vector<Json> tools = list.Elements();
  if (tools.size() > kMaxTools)
    list.Reject(absl::StrCat("and may have ", kMaxTools, " tools at most"));
  for (const Json& tool : tools) {
    const Json function = FunctionOf(tool);
    const std::string name = function["name"].String();
    if (name.empty() || !names.insert(name).second)
      function["name"].Reject("and each tool must have a name of its own");
    if (function["parameters"].present() && !function["parameters"].is_object())
      function["parameters"].Reject("and must be an object");
    function["strict"].Bool(false);
  }
  return names;
}

// Returns whether the model may call a tool.
bool ReadToolChoice(const Json& choice, const std::set<std::string>& names, ChatOptions& options) {
  if (choice.is_object()) {
    options.requires_call = true;
    options.required_tool = FunctionOf(choice)["name"].String();
    if (!names.contains(options.required_tool)) choice.Reject("which names none of the tools");
    return true;
  }
  const std::string word = choice.String("auto");
  options.requires_call = word == "required";
  if (word != "auto" && word != "none" && !options.requires_call)
    choice.Reject("and must be none, auto, required or a function");
  if (options.requires_call && names.empty()) choice.Reject("and there are no tools");
  return word != "none" && !names.empty();
}

}  // namespace

absl::Status ReadChat(const Json& json, std::string_view body, GenerateRequest& request) {
  absl::StatusOr<std::vector<ChatMessage>> messages = MessagesOf(json["messages"]);
  BERTH_RETURN_IF_ERROR(Blame(messages.status(), "messages"));
  request.prompt = *std::move(messages);

  ChatOptions& options = request.chat;
  options.reads_reply = true;
  const std::set<std::string> names = CheckTools(json["tools"]);
  BERTH_RETURN_IF_ERROR(Blame(json.status(), "tools"));
  const bool has_tools = ReadToolChoice(json["tool_choice"], names, options);
  BERTH_RETURN_IF_ERROR(Blame(json.status(), "tool_choice"));
  options.allows_several_calls = json["parallel_tool_calls"].Bool(true);
  const bool has_arguments = !json["chat_template_kwargs"].Members().empty();
  BERTH_RETURN_IF_ERROR(json.status());
  if (!has_tools && !has_arguments) return absl::OkStatus();

  BERTH_ASSIGN_OR_RETURN(const JsonValue ordered, JsonValue::Parse(body, "the request"));
  if (has_tools) options.tools = *ordered["tools"].As<JsonValue::Array>();
  if (has_arguments)
    options.template_arguments = *ordered["chat_template_kwargs"].As<JsonValue::Object>();
  return absl::OkStatus();
}

}  // namespace berth::http
