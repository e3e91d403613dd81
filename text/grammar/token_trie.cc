#include "text/grammar/token_trie.h"

#include <algorithm>
#include <array>
#include <utility>

namespace berth {

TokenTrie::TokenTrie(std::span<const std::string_view> tokens) : token_count_(tokens.size()) {
  std::vector<std::pair<std::string_view, uint32_t>> sorted;
  for (uint32_t id = 0; id < token_count_; ++id) {
    if (!tokens[id].empty() && tokens[id].size() <= kMaxTokenBytes)
      sorted.emplace_back(tokens[id], id);
  }
  std::ranges::sort(sorted);
  std::vector<size_t> path;  // The nodes of the previous token.
  const auto leave = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = nodes_.size();
  };
  std::string_view previous;
  for (const auto& [bytes, id] : sorted) {
    const size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    // A second token with the same bytes gets a last node of its own.
    leave(std::min(shared, bytes.size() - 1));
    while (path.size() < bytes.size()) {
      nodes_.push_back({static_cast<uint8_t>(bytes[path.size()]), static_cast<uint8_t>(path.size()),
                        token_count_});
      path.push_back(nodes_.size() - 1);
    }
    nodes_.back().token = id;
    previous = bytes;
  }
  leave(0);
}

std::vector<uint64_t> TokenTrie::Allowed(Automaton& automaton, Automaton::State state) const {
  std::vector<uint64_t> allowed(token_count_ / 64 + 1);
  std::array<Automaton::State, kMaxTokenBytes + 1> states = {state};  // By depth.
  for (size_t at = 0; at < nodes_.size();) {
    const Node& node = nodes_[at];
    const Automaton::State next = automaton.Next(states[node.depth], node.byte);
    if (next == Automaton::kDead) {
      at = node.end;
      continue;
    }
    states[node.depth + 1] = next;
    allowed[node.token / 64] |= uint64_t{1} << node.token % 64;
    ++at;
  }
  allowed.back() &= ~(uint64_t{1} << token_count_ % 64);
  return allowed;
}

}  // namespace berth
