// Reading the conversation of an OpenAI-style request: its messages, tools and template arguments.

#ifndef BERTH_SERVER_HTTP_OPENAI_CHAT_H_
#define BERTH_SERVER_HTTP_OPENAI_CHAT_H_

#include <array>
#include <string_view>

#include "absl/status/status.h"
#include "base/json.h"
#include "runtime/requests.h"

namespace berth::http {

inline constexpr size_t kMaxTools = 128;

inline constexpr std::array<std::string_view, 5> kChatKeys = {
    "messages", "tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs"};

// Reads those keys into the request's prompt and chat options. `body` is the text of `json`. It is
// parsed again for what the model must see in the caller's order.
absl::Status ReadChat(const Json& json, std::string_view body, GenerateRequest& request);

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_OPENAI_CHAT_H_
