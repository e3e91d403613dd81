#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/utf8.h"
#include "text/jinja/budget.h"

namespace berth::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

size_t StartOfLast(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && !StartsCharacter(text[start])) --start;
  return start;
}

utf8proc_category_t CategoryOf(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

bool IsLineBreak(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool StartsWord(Case wanted, char32_t previous) {
  if (wanted == Case::kTitle) {
    const utf8proc_category_t category = CategoryOf(previous);
    return category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT;
  }
  return wanted == Case::kJinjaTitle &&
         (IsSpace(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere);
}

void SplitAtSpaces(const Text& text, int64_t most, const PieceSink& sink) {
  const std::string_view bytes = text.bytes();
  SpendOnScanning(bytes.size());
  for (size_t begin = LeadingSpace(bytes); begin < bytes.size(); --most) {
    size_t end = most == 0 ? bytes.size() : begin;
    while (end < bytes.size()) {
      const Utf8Character next = FirstCharacter(bytes.substr(end));
      if (IsSpace(next.code_point)) break;
      end += next.length;
    }
    sink(text.Slice(begin, end));
    begin = end + LeadingSpace(bytes.substr(end));
  }
}

}  // namespace

bool IsSpace(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  const utf8proc_category_t category = CategoryOf(code);
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool IsPrintable(char32_t code) {
  const utf8proc_category_t category = CategoryOf(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string Utf8Of(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::vector<uint32_t> CharacterOffsets(std::string_view text) {
  SpendOnScanning(text.size());
  std::vector<uint32_t> offsets;
  for (uint32_t at = 0; at < text.size(); ++at) {
    if (StartsCharacter(text[at])) offsets.push_back(at);
  }
  offsets.push_back(text.size());
  return offsets;
}

size_t CharacterCount(std::string_view text) {
  Spend(1 + text.size() / 32);
  return std::ranges::count_if(text, StartsCharacter);
}

size_t Search(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  if (text.size() - from < part.size()) return kNowhere;
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const size_t at = found != nullptr ? found - text.data() : kNowhere;
  Spend(1 + (std::min(at, text.size()) - from + part.size()) / 32);
  return at;
}

size_t LeadingSpace(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Utf8Character next = FirstCharacter(text.substr(size));
    if (!IsSpace(next.code_point)) break;
    size += next.length;
  }
  SpendOnScanning(size);
  return size;
}

size_t TrailingSpace(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && IsSpace(FirstCharacter(rest.substr(StartOfLast(rest))).code_point))
    rest = rest.substr(0, StartOfLast(rest));
  SpendOnScanning(text.size() - rest.size());
  return text.size() - rest.size();
}

Text Strip(const Text& text, Ends ends, const Text* characters) {
  const auto is_stripped = [&](std::string_view character) {
    Spend(1);
    return characters != nullptr ? Search(characters->bytes(), character) != kNowhere
                                 : IsSpace(FirstCharacter(character).code_point);
  };
  std::string_view rest = text.bytes();
  while (ends != Ends::kRight && !rest.empty()) {
    const size_t length = FirstCharacter(rest).length;
    if (!is_stripped(rest.substr(0, length))) break;
    rest.remove_prefix(length);
  }
  const size_t begin = text.size() - rest.size();
  while (ends != Ends::kLeft && !rest.empty() && is_stripped(rest.substr(StartOfLast(rest))))
    rest = rest.substr(0, StartOfLast(rest));
  return text.Slice(begin, begin + rest.size());
}

void Split(const Text& text, const Text* separator, int64_t most, const PieceSink& sink) {
  most = std::max<int64_t>(most, -1);
  if (separator == nullptr) return SplitAtSpaces(text, most, sink);
  if (separator->empty()) Fail({"a separator is empty"});
  size_t begin = 0;
  for (; most != 0; --most) {
    const size_t end = Search(text.bytes(), separator->bytes(), begin);
    if (end == kNowhere) break;
    sink(text.Slice(begin, end));
    begin = end + separator->size();
  }
  sink(text.Slice(begin, text.size()));
}

void SplitLines(const Text& text, const PieceSink& sink) {
  SpendOnScanning(text.size());
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.bytes().substr(at);
    const Utf8Character next = FirstCharacter(rest);
    const size_t end = at;
    at += rest.starts_with("\r\n") ? 2 : next.length;
    if (!IsLineBreak(next.code_point)) continue;
    sink(text.Slice(begin, end));
    begin = at;
  }
  if (begin < text.size()) sink(text.Slice(begin, text.size()));
}

Text Reversed(const Text& text) {
  const std::vector<uint32_t> offsets = CharacterOffsets(text.bytes());
  Text result;
  for (size_t i = offsets.size() - 1; i > 0; --i) result.Append(text, offsets[i - 1], offsets[i]);
  return result;
}

Text Replace(const Text& text, const Text& old, const Text& replacement, int64_t most) {
  Text result;
  if (old.empty()) {
    size_t begin = 0;
    int64_t count = 0;
    for (const uint32_t offset : CharacterOffsets(text.bytes())) {
      if (count++ == most) break;
      result.Append(text, begin, offset);
      result.Append(replacement);
      begin = offset;
    }
    result.Append(text, begin, text.size());
    return result;
  }
  bool is_first = true;
  Split(text, &old, most, [&](const Text& piece) {
    if (!is_first) result.Append(replacement);
    is_first = false;
    result.Append(piece);
  });
  return result;
}

Text ChangeCase(const Text& text, Case wanted) {
  Text result;
  char32_t previous = 0;
  bool is_first = true;
  const auto change = [&](char32_t code) {
    const bool is_upper = wanted == Case::kUpper || (wanted != Case::kLower && is_first) ||
                          StartsWord(wanted, previous);
    previous = code;
    is_first = false;
    // The common letters whose other case is two characters.
    if (is_upper && code == U'ß') return std::string(wanted == Case::kUpper ? "SS" : "Ss");
    if (!is_upper && code == U'İ') return std::string("i\u0307");
    const auto changed =
        (is_upper ? utf8proc_toupper : utf8proc_tolower)(static_cast<int32_t>(code));
    return static_cast<char32_t>(changed) == code ? "" : Utf8Of(changed);
  };
  AppendEscaped(text, change, result);
  return result;
}

Text EscapeHtml(const Text& text) {
  Text result;
  const auto escape = [](char32_t code) -> std::string {
    constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const size_t index = std::u32string_view(U"&<>'\"").find(code);
    return index != kNowhere ? kEntities[index] : "";
  };
  AppendEscaped(text, escape, result);
  return result;
}

void AppendEscaped(const Text& text, const std::function<std::string(char32_t)>& replace,
                   Text& out) {
  SpendOnScanning(text.size());
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Character next = FirstCharacter(text.bytes().substr(at));
    if (const std::string replacement = replace(next.code_point); !replacement.empty()) {
      out.Append(text, copied, at);
      out.Append(replacement, text.OriginAt(at));
      copied = at + next.length;
    }
    at += next.length;
  }
  out.Append(text, copied, text.size());
}

}  // namespace berth::jinja
