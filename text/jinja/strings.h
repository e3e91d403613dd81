// Python's operations on strings. They keep each byte's origin, and spend from the budget.

#ifndef BERTH_TEXT_JINJA_STRINGS_H_
#define BERTH_TEXT_JINJA_STRINGS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/text.h"

namespace berth::jinja {

bool IsSpace(char32_t code);
bool IsPrintable(char32_t code);
std::string Utf8Of(char32_t code);

// The offset of each character, and then the size.
std::vector<uint32_t> CharacterOffsets(std::string_view text);
size_t CharacterCount(std::string_view text);

// Like std::string_view::find(), in linear time.
size_t Search(std::string_view text, std::string_view part, size_t from = 0);

// How many bytes of white space it has at that end.
size_t LeadingSpace(std::string_view text);
size_t TrailingSpace(std::string_view text);

enum class Ends { kLeft, kRight, kBoth };
// Without `characters`, it strips white space.
Text Strip(const Text& text, Ends ends, const Text* characters = nullptr);

using PieceSink = std::function<void(Text piece)>;
// Without `separator`, it splits at runs of white space. A negative `most` is no limit.
void Split(const Text& text, const Text* separator, int64_t most, const PieceSink& sink);
void SplitLines(const Text& text, const PieceSink& sink);
Text Reversed(const Text& text);
Text Replace(const Text& text, const Text& old, const Text& replacement, int64_t most);

enum class Case {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,       // Of str.title(): a word starts after anything but a letter.
  kJinjaTitle,  // Of the filter: a word starts after a space, a hyphen or an opening bracket.
};
Text ChangeCase(const Text& text, Case wanted);

Text EscapeHtml(const Text& text);

// Writes `replace(code)` for each character, or the character itself where that is empty.
void AppendEscaped(const Text& text, const std::function<std::string(char32_t)>& replace,
                   Text& out);

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_STRINGS_H_
