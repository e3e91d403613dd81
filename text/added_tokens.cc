#include "text/added_tokens.h"

#include <algorithm>
#include <utility>

#include "text/unicode.h"

namespace berth {

void AddedTokens::Add(std::string spelling, const text_model::AddedToken& token) {
  if (spelling.empty()) return;
  std::vector<Entry>& entries = by_first_byte_[static_cast<uint8_t>(spelling[0])];
  entries.push_back({std::move(spelling), &token});
}

const AddedTokens::Entry* AddedTokens::LongestAtStart(std::string_view text) const {
  const Entry* longest = nullptr;
  for (const Entry& entry : by_first_byte_[static_cast<uint8_t>(text[0])]) {
    if (text.starts_with(entry.spelling) &&
        (longest == nullptr || entry.spelling.size() > longest->spelling.size())) {
      longest = &entry;
    }
  }
  return longest;
}

std::vector<AddedTokens::Run> AddedTokens::Split(std::string_view text,
                                                 ControlTokens control_tokens) const {
  std::vector<Run> runs;
  size_t taken = 0;
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = LongestAtStart(text.substr(at));
    if (entry == nullptr) {
      ++at;
      continue;
    }
    const text_model::AddedToken& token = *entry->token;
    const size_t start = std::exchange(at, at + entry->spelling.size());
    const std::string_view after = text.substr(at);
    if (token.special() && control_tokens == ControlTokens::kTreatAsText) continue;
    if (token.single_word() &&
        (EndsWithWordCharacter(text.substr(0, start)) || StartsWithWordCharacter(after))) {
      continue;
    }
    const std::string_view before = text.substr(taken, start - std::min(start, taken));
    runs.push_back({token.strips_left() ? TrimRight(before) : before, token.id(),
                    text.substr(start, at - start)});
    taken = text.size() - (token.strips_right() ? TrimLeft(after) : after).size();
  }
  runs.push_back({text.substr(taken), std::nullopt});
  return runs;
}

}  // namespace berth
