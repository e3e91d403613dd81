#include "text/byte_pairs.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>
#include <tuple>

#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

constexpr int32_t kNoToken = -1;

}  // namespace

absl::StatusOr<BytePairEncoder> BytePairEncoder::Create(const text_model::Tokenizer& spec) {
  const text_model::BytePairs& pairs = spec.byte_pairs();
  const auto is_token = [&](int32_t id) { return id >= 0 && id < spec.tokens_size(); };
  if (pairs.byte_tokens_size() != 256 || pairs.merges_size() % 3 != 0 ||
      (pairs.ranks_size() != 0 && pairs.ranks_size() != pairs.merges_size() / 3) ||
      !std::ranges::all_of(pairs.merges(), is_token) || !is_token(pairs.unknown_token()) ||
      !std::ranges::all_of(pairs.byte_tokens(),
                           [&](int32_t id) { return id == kNoToken || is_token(id); })) {
    return Invalid("the tokenizer's merges do not match its vocabulary");
  }
  BytePairEncoder encoder(pairs);
  encoder.merges_.reserve(pairs.merges_size() / 3);
  for (int i = 0; i < pairs.merges_size(); i += 3) {
    encoder.merges_[{pairs.merges(i), pairs.merges(i + 1)}] = {
        pairs.ranks().empty() ? i : pairs.ranks(i / 3), pairs.merges(i + 2)};
  }
  std::vector<bool> is_apart(spec.tokens_size());
  for (const auto& token : spec.added_tokens())
    is_apart[token.id()] = token.special() || !pairs.starts_from_characters();
  for (const int32_t id : pairs.byte_tokens()) {
    if (id != kNoToken && pairs.starts_from_characters()) is_apart[id] = true;
  }
  for (int32_t id = 0; id < spec.tokens_size(); ++id) {
    const std::string& text = spec.tokens(id);
    if (is_apart[id] || text.empty()) continue;
    if (pairs.takes_whole_words()) encoder.whole_words_.emplace(text, id);
    if (pairs.starts_from_characters() && FirstCharacter(text).length == text.size())
      encoder.characters_.emplace(text, id);
  }
  return encoder;
}

std::vector<int32_t> BytePairEncoder::FirstSymbols(std::string_view word) const {
  std::vector<int32_t> tokens;
  const auto token_of = [&](char byte) { return spec_->byte_tokens(static_cast<uint8_t>(byte)); };
  for (bool after_unknown = false; !word.empty();) {
    const std::string_view unit =
        word.substr(0, spec_->starts_from_characters() ? FirstCharacter(word).length : 1);
    word.remove_prefix(unit.size());
    const auto character = characters_.find(unit);
    const bool is_unknown =
        character == characters_.end() && std::ranges::count(unit, kNoToken, token_of) > 0;
    if (character != characters_.end()) {
      tokens.push_back(character->second);
    } else if (!is_unknown) {
      std::ranges::transform(unit, std::back_inserter(tokens), token_of);
    } else if (spec_->has_unknown_token() && !(after_unknown && spec_->fuses_unknown())) {
      tokens.push_back(spec_->unknown_token());
    }
    after_unknown = is_unknown;
  }
  return tokens;
}

void BytePairEncoder::Append(std::string_view word, std::vector<int32_t>& tokens) const {
  if (const auto whole = whole_words_.find(word); whole != whole_words_.end()) {
    tokens.push_back(whole->second);
    return;
  }
  // A linked list. A merge keeps the left symbol and empties the right one.
  std::vector<int32_t> symbols = FirstSymbols(word);
  const int count = static_cast<int>(symbols.size());
  std::vector<int> previous(count);
  std::vector<int> next(count);
  std::iota(previous.begin(), previous.end(), -1);
  std::iota(next.begin(), next.end(), 1);

  const auto merge_at = [&](int left) -> const Merge* {
    if (left < 0 || next[left] >= count) return nullptr;
    const auto found = merges_.find(std::pair(symbols[left], symbols[next[left]]));
    return found != merges_.end() ? &found->second : nullptr;
  };
  // Rank, position and merge, lowest first. An entry is stale once either symbol has changed.
  using Candidate = std::tuple<int, int, const Merge*>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left, merge);
  };
  for (int i = 0; i < count; ++i) consider(i);

  while (!candidates.empty()) {
    const auto [rank, left, merge] = candidates.top();
    candidates.pop();
    if (merge_at(left) != merge) continue;
    const int right = next[left];
    symbols[left] = merge->token;
    symbols[right] = kNoToken;
    next[left] = next[right];
    if (next[left] < count) previous[next[left]] = left;
    consider(previous[left]);
    consider(left);
  }
  for (int i = 0; i < count; i = next[i]) tokens.push_back(symbols[i]);
}

}  // namespace berth
