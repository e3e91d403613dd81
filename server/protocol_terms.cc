#include "server/protocol_terms.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"

namespace berth {
namespace {

// One option's name in each Protocol, in that order. A phrase comes before a flag that starts it.
using Term = std::array<std::string_view, 4>;
constexpr auto kTerms = std::to_array<Term>({
    {"--truncate", "the field truncate", "the parameter truncate", "the field truncate"},
    {"--tokens", "the field tokens", "the input input_ids", "token ids in the field prompt"},
    {"--stop", "stop strings", "stop strings", "stop strings"},
    {"--chat or --system", "the field messages", "the parameters chat and system",
     "messages, at /v1/completions"},
    {"--kv-tokens", "kv_tokens", "kv_tokens", "KV tokens"},
    {"--replace", "the field replace", "another load", "`berth load --replace`"},
});

bool StartsWithFlag(std::string_view text, std::string_view flag) {
  if (!text.starts_with(flag)) return false;
  text.remove_prefix(flag.size());
  return text.empty() || !(absl::ascii_isalpha(text[0]) || text[0] == '-');
}

}  // namespace

absl::Status InTermsOf(Protocol protocol, const absl::Status& status) {
  if (status.ok()) return status;
  std::string message;
  bool is_quoted = false;
  for (std::string_view rest = status.message(); !rest.empty();) {
    const auto* term = is_quoted || !message.ends_with(' ')
                           ? kTerms.end()
                           : std::ranges::find_if(kTerms, [&](const Term& one) {
                               return StartsWithFlag(rest, one[0]);
                             });
    const bool is_flag = term != kTerms.end();
    // A flag in a whole command, such as `berth load --replace`, stays too.
    if (rest[0] == '"' || rest[0] == '`') is_quoted = !is_quoted;
    message += is_flag ? (*term)[static_cast<size_t>(protocol)] : rest.substr(0, 1);
    rest.remove_prefix(is_flag ? (*term)[0].size() : 1);
  }
  absl::Status result(status.code(), message);
  status.ForEachPayload(
      [&](std::string_view type, const absl::Cord& value) { result.SetPayload(type, value); });
  return result;
}

// The server's own messages start "the ", and the transport's do not.
bool IsServerGone(const absl::Status& status) {
  const std::string_view message = status.message();
  return (absl::IsUnavailable(status) || absl::IsCancelled(status)) &&
         (!message.starts_with("the ") || message.starts_with("the server "));
}

}  // namespace berth
