#ifndef BERTH_TEXT_GRAMMAR_TOKEN_TRIE_H_
#define BERTH_TEXT_GRAMMAR_TOKEN_TRIE_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "text/grammar/automaton.h"

namespace berth {

// A vocabulary, arranged so that all of its tokens can be tried on an automaton in one pass.
// Thread-safe.
class TokenTrie {
 public:
  // Longer tokens are never allowed.
  static constexpr size_t kMaxTokenBytes = 255;

  // `tokens` has each token's bytes, by id. An empty one is never allowed.
  explicit TokenTrie(std::span<const std::string_view> tokens);

  uint32_t size() const { return token_count_; }

  // A bit for each token, from the lowest bit of the first word: whether its bytes keep the
  // automaton alive from `state`.
  std::vector<uint64_t> Allowed(Automaton& automaton, Automaton::State state) const;

 private:
  struct Node {
    uint8_t byte;
    uint8_t depth;   // The number of bytes before this one.
    uint32_t token;  // That ends here. If none does, token_count_.
    uint32_t end;    // The next node that is not below this one.
  };

  uint32_t token_count_;
  std::vector<Node> nodes_;  // Each is followed by those below it.
};

}  // namespace berth

#endif  // BERTH_TEXT_GRAMMAR_TOKEN_TRIE_H_
