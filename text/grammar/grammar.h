#ifndef BERTH_TEXT_GRAMMAR_GRAMMAR_H_
#define BERTH_TEXT_GRAMMAR_GRAMMAR_H_

#include <bitset>
#include <cstdint>
#include <string_view>
#include <vector>

namespace berth {

// A context-free grammar over bytes. Its rules are built bottom up, and named by index.
// It may be ambiguous, and a rule may refer to itself anywhere but at the start of a sequence.
// Thread-safe after Finish().
class Grammar {
 public:
  using Rule = uint32_t;
  using ByteSet = std::bitset<256>;

  static constexpr uint32_t kUnbounded = UINT32_MAX;

  struct Node {
    enum class Kind : uint8_t { kByte, kSequence, kChoice, kRepeat } kind;
    bool matches_something = false;  // Set by Finish().
    uint32_t least = 0;              // Of a repeat.
    uint32_t most = 0;
    std::vector<Rule> children;
    ByteSet bytes;
  };

  Grammar();

  Rule Byte(const ByteSet& bytes);
  Rule ByteIn(uint8_t first, uint8_t last);
  Rule ByteOf(std::string_view bytes);
  Rule Literal(std::string_view bytes);
  Rule Sequence(std::vector<Rule> parts);
  // With no options it matches nothing. To make a recursive rule, add its options afterwards.
  Rule Choice(std::vector<Rule> options = {});
  void AddOption(Rule choice, Rule option);
  Rule Repeat(Rule part, uint32_t least = 0, uint32_t most = kUnbounded);
  Rule Optional(Rule part) { return Repeat(part, 0, 1); }

  // The number of rules and of references to them, for builders that bound their work.
  size_t size() const { return size_; }

  // Sets the rule that the whole text must match. Returns whether any text does.
  [[nodiscard]] bool Finish(Rule root);

  Rule root() const { return root_; }
  const Node& operator[](Rule rule) const { return nodes_[rule]; }

 private:
  Rule Add(Node node);

  std::vector<Node> nodes_;  // The first 256 match one byte each.
  size_t size_ = 0;
  Rule root_ = 0;
};

}  // namespace berth

#endif  // BERTH_TEXT_GRAMMAR_GRAMMAR_H_
