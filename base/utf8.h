// Checking UTF-8, and making users' text safe to show.

#ifndef BERTH_BASE_UTF8_H_
#define BERTH_BASE_UTF8_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace berth {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// The first character of some bytes.
struct Utf8Character {
  enum class Kind {
    kValid,
    kInvalid,     // No further bytes could make it valid.
    kIncomplete,  // The bytes end in the middle of it.
  };
  Kind kind;
  // At least 1. For a bad character, Unicode's "maximal subpart": the bytes that
  // one U+FFFD stands for.
  size_t length;
  char32_t code_point;  // Only if valid.
};

// `bytes` must not be empty.
Utf8Character FirstCharacter(std::string_view bytes);

bool IsValidUtf8(std::string_view bytes);

// `text` with control characters and invalid bytes written as \xNN, so that it
// cannot steer a terminal or forge a line of a log.
std::string Printable(std::string_view text);

// Printable(), except that newlines and tabs stay.
std::string PrintableLines(std::string_view text);

// Printable() in double quotes, cut short if it is very long. For messages.
std::string Quoted(std::string_view text);

}  // namespace berth

#endif  // BERTH_BASE_UTF8_H_
