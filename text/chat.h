// Conversations, as every protocol gives them to a model.

#ifndef BERTH_TEXT_CHAT_H_
#define BERTH_TEXT_CHAT_H_

#include <string>
#include <vector>

#include "text/json_value.h"

namespace berth {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // The text of a JSON object.
};

// A member that is empty is not shown to the template, except for the content.
struct ChatMessage {
  std::string role;  // "system", "user", "assistant" or "tool".
  std::string content;
  std::string name;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;  // The call whose result this is.
};

struct ChatOptions {
  // Each is {"type": "function", "function": {"name", "description", "parameters", "strict"}}.
  JsonValue::Array tools;
  bool requires_call = false;
  std::string required_tool;  // With `requires_call`. Empty allows any.
  bool allows_several_calls = true;
  // Further variables for the template, such as enable_thinking.
  JsonValue::Object template_arguments;
  // Whether the caller takes the answer apart with a ReplyReader. Then a model that is held to a
  // schema may reason first. Tools need this.
  bool reads_reply = false;
};

// How a model writes a call.
enum class CallFormat {
  kNone,
  kTagged,  // <tool_call>{"name", "arguments"}</tool_call>, as Hermes, Qwen and Granite do.
  kBare,    // {"name", "parameters"} as the whole answer, as Llama 3 does.
};

// What one answer may have besides its content.
struct ReplyFormat {
  enum class Reasoning {
    kNone,
    kPossible,  // If the answer starts with <think>.
    kBegun,     // The prompt ends with <think>.
  };

  Reasoning reasoning = Reasoning::kNone;
  CallFormat calls = CallFormat::kNone;
};

inline constexpr std::string_view kReasoningStart = "<think>";
inline constexpr std::string_view kReasoningEnd = "</think>";
inline constexpr std::string_view kCallStart = "<tool_call>";
inline constexpr std::string_view kCallEnd = "</tool_call>";

}  // namespace berth

#endif  // BERTH_TEXT_CHAT_H_
