#ifndef BERTH_TEXT_CHARACTER_MAP_H_
#define BERTH_TEXT_CHARACTER_MAP_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth {

// SentencePiece's precompiled normalizer: a table of texts and what each is replaced with.
// Thread-safe.
class CharacterMap {
 public:
  static constexpr size_t kMaxReplacementBytes = 64;

  // `table` is untrusted, and must outlive the map. It has the size in bytes of a double-array
  // trie, that trie, and then the replacements, each ended by a NUL.
  static absl::StatusOr<CharacterMap> Create(std::string_view table);

  // Both `text` and the result are valid UTF-8.
  std::string Apply(std::string_view text) const;

 private:
  CharacterMap(std::string_view trie, std::string_view replacements)
      : trie_(trie), replacements_(replacements) {}
  // Null beyond the end of the trie.
  std::optional<uint32_t> NodeAt(size_t index) const;
  // The replacement of the shortest start of `text` that has one.
  std::optional<std::string_view> Find(std::string_view text) const;

  std::string_view trie_;
  std::string_view replacements_;
};

}  // namespace berth

#endif  // BERTH_TEXT_CHARACTER_MAP_H_
