// What can be asked of a Runtime.

#ifndef BERTH_RUNTIME_REQUESTS_H_
#define BERTH_RUNTIME_REQUESTS_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "executor/urgency.h"
#include "runtime/control/names.h"
#include "runtime/control/wanted.h"
#include "task/classification.h"
#include "text/chat.h"
#include "text/sampling.h"

namespace berth {

// How long a control call waits for the result of its change. When the wait ends early, with
// kDeadlineExceeded or kCancelled, a change that has begun goes on.
struct Wait {
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
  std::stop_token cancellation;
};

struct LoadRequest {
  std::string name;
  std::filesystem::path path;
  // Pins the model, in the order of its logical chips. Without it the runtime
  // chooses, and may move the model later.
  std::vector<std::string> chips;
  std::string virtual_device;
  // The KV room that its sequences share. 0: one full context.
  uint32_t kv_tokens = 0;
  // Takes the place of a model of this name, and inherits its chips or virtual
  // device, and its KV room, unless they are given.
  bool replace = false;
  // With one, the virtual device must be its owner's, and defaults to their only one.
  Scope scope;
  // These two are not inherited, since they need a certain kind of calbin.
  uint64_t expert_budget_bytes = 0;  // The most that its experts may take of the chip. 0: all.
  std::string assist_chip;           // Helps with long prompts.
  // Clients get output only once a later probe has passed. If it is not given, it is inherited.
  std::optional<bool> holds_answers;
  // Copies under the one name. `chips` then has those of each in turn. 0: inherited, or else 1.
  uint32_t replicas = 0;
  // It is loaded at its first request, and evicted when its room is needed. Inherited likewise.
  std::optional<bool> is_on_demand;
  bool unpins = false;    // The pin is not inherited.
  bool inherits = true;   // Else nothing is.
  std::string if_digest;  // Refuses the load unless the model that it replaces has this digest.
  std::string digest;     // If it is given, the calbin must have it.
  // How many drafted tokens a decode step may check for a sequence. If not given, it is inherited.
  std::optional<uint32_t> most_drafts;
};

struct RollbackRequest {
  std::string name;
  uint32_t revision = 0;  // 0: the one before the present one.
  std::string if_digest;
  Scope scope;
};

inline constexpr uint32_t kDefaultMaxTokens = 256;

struct GenerateRequest {
  // Text, token ids or a conversation.
  using Prompt = std::variant<std::string, std::vector<int32_t>, std::vector<ChatMessage>>;

  Prompt prompt;
  // 0 means kDefaultMaxTokens. The context and the KV room limit it too.
  uint32_t max_tokens = 0;
  double temperature = 0;
  int32_t top_k = 0;
  double top_p = 1;
  std::optional<uint64_t> seed;  // Random if absent.
  std::vector<std::string> stop_strings;
  bool ignore_stop_tokens = false;
  bool wants_logits = false;
  // It reuses the KV pages of this owner's earlier requests, and of nobody else's.
  std::string owner;
  Urgency urgency;
  double min_p = 0;
  Penalties penalties;
  ChatOptions chat;  // For a conversation.
  // The answer is JSON that is valid under this schema, unless the token limit cuts it short.
  std::optional<JsonValue> schema;
  // Asks for each token's log probability, and for this many of the likeliest tokens in its place.
  std::optional<uint32_t> top_logprobs;
  // With `top_logprobs`: for the prompt's tokens too. They are then read at the speed of decoding.
  bool scores_prompt = false;
  // Goes on with an answer that was broken off after these tokens. With the same seed, the rest is
  // what would have come. They count towards `max_tokens`.
  std::vector<int32_t> answered;
  std::string digest;  // If it is given, the model must have it.
};

struct EmbedRequest {
  std::string text;
  bool truncate = false;  // Else a text that is too long is refused.
  Urgency urgency;
};

struct ClassifyRequest {
  ClassifierInput input;
  Urgency urgency;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_REQUESTS_H_
