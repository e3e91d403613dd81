#include "text/grammar/constraint.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace berth {

Constraint::Constraint(std::shared_ptr<const Grammar> grammar,
                       std::shared_ptr<const TokenTrie> vocabulary,
                       std::vector<int32_t> stop_tokens)
    : automaton_(std::move(grammar)),
      state_(automaton_.Start()),
      vocabulary_(std::move(vocabulary)),
      stop_tokens_(std::move(stop_tokens)) {}

absl::StatusOr<std::span<const uint64_t>> Constraint::Allowed() {
  constexpr size_t kMaxMasks = 64;
  if (const auto found = masks_.find(state_); found != masks_.end()) return found->second;
  if (automaton_.is_large() || masks_.size() == kMaxMasks) masks_.clear();
  if (automaton_.is_large()) state_ = automaton_.KeepOnly(state_);

  automaton_.RenewAllowance();
  std::vector<uint64_t> mask = vocabulary_->Allowed(automaton_, state_);
  if (automaton_.is_exhausted()) {
    return Invalid(
        "the schema takes too much work to enforce: too many of its alternatives begin alike");
  }
  for (const int32_t token : stop_tokens_) {
    if (static_cast<uint32_t>(token) >= vocabulary_->size()) continue;
    const uint64_t bit = uint64_t{1} << token % 64;
    mask[token / 64] =
        automaton_.IsMatch(state_) ? mask[token / 64] | bit : mask[token / 64] & ~bit;
  }
  if (std::ranges::all_of(mask, [](uint64_t word) { return word == 0; }))
    return Invalid("the model has no token that can go on with what the schema requires");
  return masks_[state_] = std::move(mask);
}

void Constraint::Advance(std::string_view bytes) {
  // A resumed answer passes through many tokens with no call of Allowed() between them.
  if (automaton_.is_large()) {
    masks_.clear();
    state_ = automaton_.KeepOnly(state_);
  }
  automaton_.RenewAllowance();
  for (const char byte : bytes) state_ = automaton_.Next(state_, static_cast<uint8_t>(byte));
}

}  // namespace berth
