#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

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

}  // namespace

std::string NormalizeUnicode(std::string_view text, text_model::Normalization form) {
  using enum text_model::Normalization;
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return std::string(text);
  int options = UTF8PROC_STABLE;
  options |= form == NORMALIZATION_NFC || form == NORMALIZATION_NFKC ? UTF8PROC_COMPOSE
                                                                     : UTF8PROC_DECOMPOSE;
  if (form == NORMALIZATION_NFKC || form == NORMALIZATION_NFKD) options |= UTF8PROC_COMPAT;
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t length = utf8proc_map(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
      static_cast<utf8proc_ssize_t>(text.size()), &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  CHECK_GE(length, 0) << utf8proc_errmsg(length);
  return {reinterpret_cast<const char*>(result), static_cast<size_t>(length)};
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
