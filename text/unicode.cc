#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/log/check.h"
#include "base/utf8.h"

namespace berth {
namespace {

// `text` must not be empty.
Utf8Character LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return FirstCharacter(text.substr(start));
}

utf8proc_category_t CategoryOf(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

bool IsWhiteSpace(char32_t code) {
  const utf8proc_category_t category = CategoryOf(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool IsWordCharacter(char32_t code) {
  const utf8proc_category_t category = CategoryOf(code);
  const bool joiner = code == 0x200C || code == 0x200D;
  // From LU to NL: letters, marks, digits and letter-like numbers.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner;
}

bool IsIdeograph(char32_t code) {
  constexpr std::array<std::pair<char32_t, char32_t>, 7> kRanges = {{{0x3400, 0x4DBF},
                                                                     {0x4E00, 0x9FFF},
                                                                     {0xF900, 0xFAFF},
                                                                     {0x20000, 0x2A6DF},
                                                                     {0x2A700, 0x2B81F},
                                                                     {0x2B920, 0x2CEAF},
                                                                     {0x2F800, 0x2FA1F}}};
  return std::ranges::any_of(
      kRanges, [&](auto range) { return code >= range.first && code <= range.second; });
}

// The normalizations that go character by character.
std::u32string Replacement(char32_t code, text_model::Normalization form) {
  const utf8proc_category_t category = CategoryOf(code);
  if (form == text_model::NORMALIZATION_SPACE_IDEOGRAPHS && IsIdeograph(code))
    return {U' ', code, U' '};
  if (form == text_model::NORMALIZATION_DROP_MARKS && category == UTF8PROC_CATEGORY_MN) return {};
  if (form == text_model::NORMALIZATION_LOWERCASE) {
    // The one letter whose lower case is two characters.
    if (code == U'\u0130') return U"i\u0307";
    return {static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)))};
  }
  if (form == text_model::NORMALIZATION_PLAIN_SPACES && code == U'\u2581') return U" ";
  if (form == text_model::NORMALIZATION_CLEAN) {
    const bool is_layout = code == '\t' || code == '\n' || code == '\r';
    if ((category >= UTF8PROC_CATEGORY_CC && !is_layout) || code == 0xFFFD) return {};
    if (IsWhiteSpace(code)) return U" ";
  }
  return {code};
}

std::string ReplaceCharacters(std::string_view text, text_model::Normalization form) {
  std::string result;
  while (!text.empty()) {
    const Utf8Character character = FirstCharacter(text);
    for (const char32_t code : Replacement(character.code_point, form)) {
      std::array<utf8proc_uint8_t, 4> bytes{};
      result.append(
          bytes.begin(),
          bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data()));
    }
    text.remove_prefix(character.length);
  }
  return result;
}

std::vector<utf8proc_int32_t> Decompose(std::string_view text, utf8proc_option_t options) {
  std::vector<utf8proc_int32_t> codes;
  codes.reserve(text.size() + 1);
  std::array<utf8proc_int32_t, 18> parts{};  // Unicode promises that none is longer.
  while (!text.empty()) {
    const Utf8Character character = FirstCharacter(text);
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character.code_point), parts.data(),
                                parts.size(), options, /*last_boundclass=*/nullptr);
    CHECK(count >= 0 && count <= std::ssize(parts));
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.length);
  }
  return codes;
}

// Unicode's canonical ordering: each run of combining marks is sorted by class, stably.
void SortMarks(std::vector<utf8proc_int32_t>& codes) {
  const auto class_of = [](utf8proc_int32_t code) {
    return utf8proc_get_property(code)->combining_class;
  };
  for (auto first = codes.begin(); first != codes.end();) {
    const auto end = std::ranges::find(first, codes.end(), 0, class_of);
    if (end - first > 1) std::ranges::stable_sort(first, end, {}, class_of);
    first = end == codes.end() ? end : end + 1;
  }
}

}  // namespace

std::string NormalizeUnicode(std::string_view text, text_model::Normalization form) {
  using enum text_model::Normalization;
  if (form == NORMALIZATION_PREPEND_SPACE) return (text.empty() ? "" : " ") + std::string(text);
  if (form >= NORMALIZATION_CLEAN) return ReplaceCharacters(text, form);
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return std::string(text);
  int options = UTF8PROC_STABLE;
  options |= form == NORMALIZATION_NFC || form == NORMALIZATION_NFKC ? UTF8PROC_COMPOSE
                                                                     : UTF8PROC_DECOMPOSE;
  if (form == NORMALIZATION_NFKC || form == NORMALIZATION_NFKD) options |= UTF8PROC_COMPAT;
  // These are the steps of utf8proc_map(), whose own sort takes quadratic time.
  std::vector<utf8proc_int32_t> codes = Decompose(text, static_cast<utf8proc_option_t>(options));
  SortMarks(codes);
  const auto count = static_cast<utf8proc_ssize_t>(codes.size());
  codes.push_back(0);  // Room for the NUL that ends the text.
  const utf8proc_ssize_t length =
      utf8proc_reencode(codes.data(), count, static_cast<utf8proc_option_t>(options));
  CHECK_GE(length, 0) << utf8proc_errmsg(length);
  return {reinterpret_cast<const char*>(codes.data()), static_cast<size_t>(length)};
}

size_t GraphemeBytes(std::string_view text) {
  Utf8Character last = FirstCharacter(text);
  size_t bytes = last.length;
  for (utf8proc_int32_t state = 0; bytes < text.size(); bytes += last.length) {
    const auto before = static_cast<utf8proc_int32_t>(last.code_point);
    last = FirstCharacter(text.substr(bytes));
    if (utf8proc_grapheme_break_stateful(before, static_cast<utf8proc_int32_t>(last.code_point),
                                         &state))
      break;
  }
  return bytes;
}

std::string_view TrimLeft(std::string_view text) {
  while (!text.empty() && IsWhiteSpace(FirstCharacter(text).code_point)) {
    text.remove_prefix(FirstCharacter(text).length);
  }
  return text;
}

std::string_view TrimRight(std::string_view text) {
  while (!text.empty() && IsWhiteSpace(LastCharacter(text).code_point)) {
    text.remove_suffix(LastCharacter(text).length);
  }
  return text;
}

bool StartsWithWordCharacter(std::string_view text) {
  return !text.empty() && IsWordCharacter(FirstCharacter(text).code_point);
}

bool EndsWithWordCharacter(std::string_view text) {
  return !text.empty() && IsWordCharacter(LastCharacter(text).code_point);
}

}  // namespace berth
