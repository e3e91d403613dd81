#include "base/utf8.h"

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace berth {
namespace {

using Kind = Utf8Character::Kind;

std::string Escape(std::string_view text, bool keep_layout) {
  std::string result;
  while (!text.empty()) {
    const auto [kind, length, code] = FirstCharacter(text);
    const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    const bool layout = code == '\n' || code == '\t';
    if (kind == Kind::kValid && (!control || (keep_layout && layout))) {
      result.append(text.substr(0, length));
    } else {
      for (const char byte : text.substr(0, length)) {
        absl::StrAppendFormat(&result, "\\x%02x", static_cast<uint8_t>(byte));
      }
    }
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace

Utf8Character FirstCharacter(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {Kind::kValid, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {Kind::kInvalid, 1, 0};

  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // These bounds on the second byte rule out overlong forms, surrogates and
  // values past U+10FFFF.
  uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {Kind::kIncomplete, i, 0};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < lowest || byte > highest) return {Kind::kInvalid, i, 0};
    code = code << 6 | (byte & 0x3FU);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {Kind::kValid, length, code};
}

bool IsValidUtf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const Utf8Character character = FirstCharacter(bytes);
    if (character.kind != Kind::kValid) return false;
    bytes.remove_prefix(character.length);
  }
  return true;
}

std::string Printable(std::string_view text) { return Escape(text, /*keep_layout=*/false); }

std::string PrintableLines(std::string_view text) { return Escape(text, /*keep_layout=*/true); }

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 300;
  return absl::StrCat("\"", Printable(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...\"" : "\"");
}

}  // namespace berth
