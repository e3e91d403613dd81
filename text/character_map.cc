#include "text/character_map.h"

#include <cstring>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/unicode.h"

namespace berth {
namespace {

// A node that holds a value has this bit, and the value in the others. Any other node has the byte
// that leads to it, a flag for a key that ends there, and the distance to its children.
constexpr uint32_t kValueBit = 1U << 31;
constexpr uint32_t kKeyEndsBit = 1U << 8;
constexpr uint32_t kFarBit = 1U << 9;

uint32_t ChildrenOffset(uint32_t node) { return node >> 10 << ((node & kFarBit) != 0 ? 8 : 0); }

// `tokenizers` looks a grapheme up as a whole only if it is shorter than this.
constexpr size_t kLongGraphemeBytes = 6;

}  // namespace

absl::StatusOr<CharacterMap> CharacterMap::Create(std::string_view table) {
  const absl::Status damaged = Invalid("the tokenizer's precompiled character map is damaged");
  uint32_t trie_bytes = 0;
  if (table.size() < sizeof(trie_bytes)) return damaged;
  std::memcpy(&trie_bytes, table.data(), sizeof(trie_bytes));
  table.remove_prefix(sizeof(trie_bytes));
  if (trie_bytes > table.size() || !IsValidUtf8(table.substr(trie_bytes))) return damaged;
  for (const std::string_view replacement : absl::StrSplit(table.substr(trie_bytes), '\0')) {
    if (replacement.size() > kMaxReplacementBytes) return damaged;
  }
  return CharacterMap(table.substr(0, trie_bytes), table.substr(trie_bytes));
}

std::optional<uint32_t> CharacterMap::NodeAt(size_t index) const {
  uint32_t node = 0;
  if (index >= trie_.size() / sizeof(node)) return std::nullopt;
  std::memcpy(&node, &trie_[index * sizeof(node)], sizeof(node));
  return node;
}

std::optional<std::string_view> CharacterMap::Find(std::string_view text) const {
  size_t children = ChildrenOffset(NodeAt(0).value_or(0));
  for (const char next : text) {
    const auto byte = static_cast<uint8_t>(next);
    const std::optional<uint32_t> node = NodeAt(children ^ byte);
    if (byte == 0 || !node || (*node & (kValueBit | 0xFF)) != byte) break;
    children ^= byte ^ ChildrenOffset(*node);
    if ((*node & kKeyEndsBit) == 0) continue;
    const size_t start = NodeAt(children).value_or(UINT32_MAX) & ~kValueBit;
    if (start >= replacements_.size() || (replacements_[start] & 0xC0) == 0x80) break;
    return replacements_.substr(start, replacements_.find('\0', start) - start);
  }
  return std::nullopt;
}

std::string CharacterMap::Apply(std::string_view text) const {
  std::string result;
  while (!text.empty()) {
    std::string_view grapheme = text.substr(0, GraphemeBytes(text));
    text.remove_prefix(grapheme.size());
    if (const auto whole = grapheme.size() < kLongGraphemeBytes ? Find(grapheme) : std::nullopt) {
      result += *whole;
      continue;
    }
    while (!grapheme.empty()) {
      const std::string_view character = grapheme.substr(0, FirstCharacter(grapheme).length);
      result += Find(character).value_or(character);
      grapheme.remove_prefix(character.size());
    }
  }
  return result;
}

}  // namespace berth
