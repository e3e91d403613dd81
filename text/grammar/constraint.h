#ifndef BERTH_TEXT_GRAMMAR_CONSTRAINT_H_
#define BERTH_TEXT_GRAMMAR_CONSTRAINT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/grammar/automaton.h"
#include "text/grammar/token_trie.h"

namespace berth {

// Keeps one answer within a grammar. What it allows depends only on the bytes so far.
// Not thread-safe.
class Constraint {
 public:
  // The stop tokens are allowed only where the text may end.
  Constraint(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenTrie> vocabulary,
             std::vector<int32_t> stop_tokens);

  // The tokens that may come next, as TokenTrie::Allowed() gives them. It is valid until the next
  // call. Fails if there is none, or if the grammar takes too much work.
  absl::StatusOr<std::span<const uint64_t>> Allowed();

  // Takes the bytes of a token that was allowed, and is no stop token.
  void Advance(std::string_view bytes);

  // Whether the text matches, and nothing can follow it.
  bool is_finished() const { return automaton_.IsMatch(state_) && !automaton_.CanGoOn(state_); }

 private:
  Automaton automaton_;
  Automaton::State state_;
  std::shared_ptr<const TokenTrie> vocabulary_;
  std::vector<int32_t> stop_tokens_;
  // Inside a string the same state comes round again, and its mask is the dearest to make.
  std::map<Automaton::State, std::vector<uint64_t>> masks_;
};

}  // namespace berth

#endif  // BERTH_TEXT_GRAMMAR_CONSTRAINT_H_
