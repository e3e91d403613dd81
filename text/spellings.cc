#include "text/spellings.h"

#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/utf8.h"

namespace berth {
namespace {

// A byte-level vocabulary spells each printable byte as the character of that
// number, and the others as the characters from U+0100 on. Null for other text.
std::optional<std::string> BytesSpelledBy(std::string_view spelling) {
  static constexpr auto kBytes = [] {
    std::array<int, 0x144> bytes{};
    for (int byte = 0, stand_in = 0x100; byte < 0x100; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      bytes[byte] = printable ? byte : -1;
      if (!printable) bytes[stand_in++] = byte;
    }
    return bytes;
  }();
  std::string bytes;
  while (!spelling.empty()) {
    const Utf8Character character = FirstCharacter(spelling);
    if (character.kind != Utf8Character::Kind::kValid || character.code_point >= kBytes.size() ||
        kBytes[character.code_point] < 0)
      return {};
    bytes.push_back(static_cast<char>(kBytes[character.code_point]));
    spelling.remove_prefix(character.length);
  }
  return bytes;
}

}  // namespace

// PCRE2's \s also matches U+180E, unlike that of the engine behind `tokenizers`.
std::string ToPcre(std::string_view pattern) {
  return absl::StrReplaceAll(
      pattern, {{R"(\\)", R"(\\)"}, {R"(\s)", R"(\p{WSpace})"}, {R"(\S)", R"(\P{WSpace})"}});
}

void ReadAsByteLevel(text_model::Tokenizer& spec) {
  text_model::BytePairs& pairs = *spec.mutable_byte_pairs();
  pairs.mutable_byte_tokens()->Resize(256, -1);
  for (int32_t id = 0; id < spec.tokens_size(); ++id) {
    const std::optional<std::string> bytes = BytesSpelledBy(spec.tokens(id));
    if (bytes) spec.set_tokens(id, *bytes);
    if (bytes && bytes->size() == 1) pairs.set_byte_tokens(static_cast<uint8_t>((*bytes)[0]), id);
  }
}

void ReadAsSentencePiece(bool falls_back, text_model::Tokenizer& spec) {
  text_model::BytePairs& pairs = *spec.mutable_byte_pairs();
  pairs.mutable_byte_tokens()->Resize(256, -1);
  pairs.set_starts_from_characters(true);
  for (int32_t id = 0; id < spec.tokens_size(); ++id) {
    const std::string& spelling = spec.tokens(id);
    uint32_t byte = 0;
    if (falls_back && spelling.size() == 6 && spelling.starts_with("<0x") &&
        spelling.ends_with('>') && absl::SimpleHexAtoi(spelling.substr(3, 2), &byte)) {
      pairs.set_byte_tokens(static_cast<int>(byte), id);
      spec.set_tokens(id, std::string(1, static_cast<char>(byte)));
    } else {
      spec.set_tokens(id, absl::StrReplaceAll(spelling, {{kSpaceMark, " "}}));
    }
  }
}

}  // namespace berth
