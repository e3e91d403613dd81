#include "server/proxy/event_stream.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/protocol_terms.h"

namespace berth {

using nlohmann::json;

bool SaysServerIsGone(std::string_view body) {
  const json parsed = json::parse(body, nullptr, /*allow_exceptions=*/false);
  return parsed.contains("error") &&
         parsed["error"].value("message", "").starts_with("the server ");
}

std::string EventStream::Add(std::string_view bytes) {
  pending_ += bytes;
  std::string passed;
  std::string_view rest = pending_;
  while (true) {
    const bool is_group = rest.starts_with(kCheckpointStart);
    const size_t end = rest.find(is_group ? "\n" : "\n\n");
    if (end == std::string_view::npos) break;
    if (!is_group) {
      const std::string_view event = rest.substr(0, end + 2);
      rest.remove_prefix(event.size());
      if (can_resume_ && SaysServerIsGone(absl::StripPrefix(event, "data: "))) continue;
      can_resume_ = false;
      passed += event;
      continue;
    }
    const std::pair<std::string_view, std::string_view> words = absl::StrSplit(
        absl::StripPrefix(rest.substr(0, end), kCheckpointStart), absl::MaxSplits(' ', 1));
    size_t size = 0;
    if (!absl::SimpleAtoi(words.first, &size) || rest.size() - end - 1 < size) break;
    Note(words.second);
    passed += rest.substr(end + 1, size);
    rest.remove_prefix(end + 1 + size);
  }
  pending_ = std::string(rest);
  return passed;
}

void EventStream::Note(std::string_view checkpoint) {
  json next = json::parse(checkpoint, nullptr, /*allow_exceptions=*/false);
  has_ended_ = !next.is_object();
  if (has_ended_) return;
  json tokens = next["from"] == 0 ? json::array() : std::move(checkpoint_["tokens"]);
  tokens.insert(tokens.end(), next["tokens"].begin(), next["tokens"].end());
  next["tokens"] = std::move(tokens);
  checkpoint_ = std::move(next);
}

std::string EventStream::Resume(const std::string& request_body) {
  pending_.clear();
  if (checkpoint_.is_null()) return request_body;
  // The body is spliced and not parsed, since the order of a schema's keys matters.
  return absl::StrCat(request_body.substr(0, request_body.rfind('}')),
                      ",\"resume\":", checkpoint_.dump(), "}");
}

}  // namespace berth
