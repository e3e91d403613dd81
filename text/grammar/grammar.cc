#include "text/grammar/grammar.h"

#include <utility>

namespace berth {

using enum Grammar::Node::Kind;

Grammar::Grammar() {
  for (int byte = 0; byte < 256; ++byte) Byte(ByteSet().set(byte));
}

Grammar::Rule Grammar::Add(Node node) {
  size_ += 1 + node.children.size();
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

Grammar::Rule Grammar::Byte(const ByteSet& bytes) { return Add({.kind = kByte, .bytes = bytes}); }

Grammar::Rule Grammar::ByteIn(uint8_t first, uint8_t last) {
  ByteSet bytes;
  for (int byte = first; byte <= last; ++byte) bytes.set(byte);
  return Byte(bytes);
}

Grammar::Rule Grammar::ByteOf(std::string_view bytes) {
  ByteSet set;
  for (const char byte : bytes) set.set(static_cast<uint8_t>(byte));
  return Byte(set);
}

Grammar::Rule Grammar::Literal(std::string_view bytes) {
  std::vector<Rule> parts;
  for (const char byte : bytes) parts.push_back(static_cast<uint8_t>(byte));
  return parts.size() == 1 ? parts[0] : Sequence(std::move(parts));
}

Grammar::Rule Grammar::Sequence(std::vector<Rule> parts) {
  return Add({.kind = kSequence, .children = std::move(parts)});
}

Grammar::Rule Grammar::Choice(std::vector<Rule> options) {
  return Add({.kind = kChoice, .children = std::move(options)});
}

void Grammar::AddOption(Rule choice, Rule option) {
  ++size_;
  nodes_[choice].children.push_back(option);
}

Grammar::Rule Grammar::Repeat(Rule part, uint32_t least, uint32_t most) {
  if (least > most) return Choice();
  return Add({.kind = kRepeat, .least = least, .most = most, .children = {part}});
}

// A matcher that keeps out of the rules that match nothing can always finish what it has begun.
bool Grammar::Finish(Rule root) {
  std::vector<std::vector<Rule>> parents(nodes_.size());
  std::vector<size_t> missing(nodes_.size());  // How many more of its children must match.
  std::vector<Rule> found;
  for (Rule rule = 0; rule < nodes_.size(); ++rule) {
    const Node& node = nodes_[rule];
    for (const Rule child : node.children) parents[child].push_back(rule);
    const bool is_free = node.bytes.any() || (node.kind == kRepeat && node.least == 0);
    missing[rule] = node.kind == kSequence ? node.children.size() : is_free ? 0 : 1;
    if (missing[rule] == 0) found.push_back(rule);
  }
  while (!found.empty()) {
    const Rule rule = found.back();
    found.pop_back();
    nodes_[rule].matches_something = true;
    for (const Rule parent : parents[rule]) {
      if (missing[parent] == 0) continue;
      --missing[parent];
      if (missing[parent] == 0) found.push_back(parent);
    }
  }
  root_ = root;
  return nodes_[root].matches_something;
}

}  // namespace berth
