#include "text/chat/chat_template.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

using Object = JsonValue::Object;

constexpr std::string_view kSampleAnswer = "SampleAnswer";

absl::StatusOr<jinja::Template> Parse(std::string_view source) {
  absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(source);
  if (parsed.ok()) return parsed;
  return Error(absl::StatusCode::kFailedPrecondition,
               "Berth cannot read the model's chat template: ", parsed.status().message());
}

// Templates take a call's arguments as an object. A model may have written something else.
JsonValue ArgumentsOf(const ToolCall& call) {
  if (call.arguments.empty()) return {Object()};
  absl::StatusOr<JsonValue> parsed = JsonValue::Parse(call.arguments, "");
  return parsed.ok() ? *std::move(parsed) : JsonValue{call.arguments};
}

// Its role is its first member.
JsonValue ValueOf(const ChatMessage& message) {
  Object members = {{"role", {message.role}}, {"content", {message.content}}};
  if (!message.name.empty()) members.push_back({"name", {message.name}});
  if (!message.reasoning.empty()) members.push_back({"reasoning_content", {message.reasoning}});
  if (!message.tool_call_id.empty()) members.push_back({"tool_call_id", {message.tool_call_id}});
  JsonValue::Array calls;
  for (const ToolCall& call : message.tool_calls) {
    Object function = {{"name", {call.name}}, {"arguments", ArgumentsOf(call)}};
    calls.push_back({Object{{"id", {call.id}},
                            {"type", {std::string("function")}},
                            {"function", {std::move(function)}}}});
  }
  if (!calls.empty()) members.push_back({"tool_calls", {std::move(calls)}});
  return {std::move(members)};
}

}  // namespace

ChatTemplate::ChatTemplate(const text_model::ChatTemplate& spec)
    : plain_(Parse(spec.source())),
      with_tools_(spec.tool_use_source().empty() ? plain_ : Parse(spec.tool_use_source())),
      knows_reasoning_(absl::StrContains(spec.source(), kReasoningEnd)) {
  for (const text_model::ChatTemplate::SpecialToken& token : spec.special_tokens())
    special_tokens_.push_back({token.role(), {token.text()}});
}

absl::StatusOr<jinja::Text> ChatTemplate::Run(std::span<const ChatMessage> messages,
                                              const ChatOptions& options, bool opens_answer) const {
  const absl::StatusOr<jinja::Template>& chosen = options.tools.empty() ? plain_ : with_tools_;
  BERTH_RETURN_IF_ERROR(chosen.status());
  JsonValue::Array values;
  for (const ChatMessage& message : messages) values.push_back(ValueOf(message));
  // Of two variables with one name, the later counts.
  Object variables = special_tokens_;
  variables.push_back({"documents"});
  variables.push_back({"add_generation_prompt", {opens_answer}});
  variables.insert(variables.end(), options.template_arguments.begin(),
                   options.template_arguments.end());
  variables.push_back({"tools", options.tools.empty() ? JsonValue() : JsonValue{options.tools}});
  variables.push_back({"messages", {std::move(values)}});

  // Some templates build a marker from the role, as in '<|' + role + '|>'.
  std::set<const JsonValue*> trusted;
  for (size_t i = 0; i < special_tokens_.size(); ++i) trusted.insert(&variables[i].value);
  for (const JsonValue& message : *variables.back().value.As<JsonValue::Array>())
    trusted.insert(message.Find("role"));
  absl::StatusOr<jinja::Text> text = chosen->Render(variables, [&](const JsonValue& string) {
    return trusted.contains(&string) ? jinja::Origin::kTemplate : jinja::Origin::kRequest;
  });
  if (text.ok()) return text;
  return Invalid("the model's chat template ",
                 absl::IsAborted(text.status()) ? "refuses" : "fails on",
                 " this conversation: ", text.status().message());
}

absl::StatusOr<jinja::Text> ChatTemplate::Render(std::span<const ChatMessage> messages,
                                                 const ChatOptions& options) const {
  for (const JsonMember& argument : options.template_arguments) {
    if (argument.key == "messages" || argument.key == "tools")
      return Invalid("chat_template_kwargs may not set ", Quoted(argument.key));
  }
  return Run(messages, options, /*opens_answer=*/true);
}

std::string ChatTemplate::Sample(const std::vector<ChatMessage>& messages,
                                 const ChatOptions& options, bool opens_answer) const {
  const absl::StatusOr<jinja::Text> text = Run(messages, options, opens_answer);
  return text.ok() ? std::string(text->bytes()) : "";
}

std::string ChatTemplate::SampleConversation() const {
  // Apart, since some templates refuse a system prompt.
  return Sample({{"user", "a"}, {"assistant", "b"}, {"user", "c"}}, {}, /*opens_answer=*/true) +
         Sample({{"system", "a"}, {"user", "b"}}, {}, /*opens_answer=*/true);
}

std::string ChatTemplate::TextAfterAnswer() const {
  const std::string text = Sample({{"user", "a"}, {"assistant", std::string(kSampleAnswer)}}, {},
                                  /*opens_answer=*/false);
  const size_t at = text.rfind(kSampleAnswer);
  return at == std::string::npos ? "" : text.substr(at + kSampleAnswer.size());
}

CallFormat ChatTemplate::FindCallFormat() const {
  const absl::StatusOr<JsonValue> tool = JsonValue::Parse(
      R"({"type": "function", "function": {"name": "f", "description": "d", "parameters": {
          "type": "object", "properties": {"k": {"type": "string", "description": "d"}},
          "required": ["k"]}}})",
      "");
  // Mistral's templates insist on an id of nine characters.
  const ChatMessage call = {.role = "assistant",
                            .tool_calls = {{"call00001", "f", R"({"k": "v"})"}}};
  std::string text = Sample({{"user", "a"}, call}, {.tools = {*tool}}, /*opens_answer=*/false);
  std::erase_if(text, [](char byte) { return absl::ascii_isspace(byte); });
  if (absl::StrContains(text, R"(<tool_call>{"name":"f","arguments":{"k":"v"}}</tool_call>)"))
    return CallFormat::kTagged;
  if (absl::StrContains(text, R"(<|end_header_id|>{"name":"f","parameters":{"k":"v"}})"))
    return CallFormat::kBare;
  return CallFormat::kNone;
}

}  // namespace berth
