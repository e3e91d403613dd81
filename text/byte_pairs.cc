#include "text/byte_pairs.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>

#include "base/status.h"

namespace berth {
namespace {

constexpr int32_t kNoToken = -1;

}  // namespace

absl::StatusOr<BytePairEncoder> BytePairEncoder::Create(const text_model::Tokenizer& spec) {
  const text_model::BytePairs& pairs = spec.byte_pairs();
  const auto is_token = [&](int32_t id) { return id >= 0 && id < spec.tokens_size(); };
  if (pairs.byte_tokens_size() != 256 || pairs.merges_size() % 3 != 0 ||
      !std::ranges::all_of(pairs.merges(), is_token) || !is_token(pairs.unknown_token()) ||
      !std::ranges::all_of(pairs.byte_tokens(),
                           [&](int32_t id) { return id == kNoToken || is_token(id); })) {
    return Invalid("the tokenizer's merges do not match its vocabulary");
  }
  BytePairEncoder encoder(pairs);
  encoder.merges_.reserve(pairs.merges_size() / 3);
  for (int i = 0; i < pairs.merges_size(); i += 3) {
    encoder.merges_[{pairs.merges(i), pairs.merges(i + 1)}] = {i, pairs.merges(i + 2)};
  }
  if (pairs.takes_whole_words()) {
    std::vector<bool> added(spec.tokens_size());
    for (const auto& token : spec.added_tokens()) added[token.id()] = true;
    for (int32_t id = 0; id < spec.tokens_size(); ++id) {
      if (!added[id]) encoder.whole_words_.emplace(spec.tokens(id), id);
    }
  }
  return encoder;
}

std::vector<int32_t> BytePairEncoder::ByteTokens(std::string_view word) const {
  std::vector<int32_t> tokens;
  bool after_unknown = false;
  for (const char byte : word) {
    const int32_t token = spec_->byte_tokens(static_cast<uint8_t>(byte));
    if (token != kNoToken) {
      tokens.push_back(token);
    } else if (spec_->has_unknown_token() && !(after_unknown && spec_->fuses_unknown())) {
      tokens.push_back(spec_->unknown_token());
    }
    after_unknown = token == kNoToken;
  }
  return tokens;
}

void BytePairEncoder::Append(std::string_view word, std::vector<int32_t>& tokens) const {
  if (const auto whole = whole_words_.find(word); whole != whole_words_.end()) {
    tokens.push_back(whole->second);
    return;
  }
  // A linked list. A merge keeps the left symbol and empties the right one.
  std::vector<int32_t> symbols = ByteTokens(word);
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
  // Rank and position, lowest first. An entry is stale once either symbol has changed.
  using Candidate = std::pair<int, int>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int i = 0; i < count; ++i) consider(i);

  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;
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
