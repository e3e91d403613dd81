// The Unicode rules that tokenizers depend on. All text must be valid UTF-8.

#ifndef BERTH_TEXT_UNICODE_H_
#define BERTH_TEXT_UNICODE_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "proto/text_model.pb.h"

namespace berth {

// For every form but NORMALIZATION_CHARACTER_MAP.
std::string NormalizeUnicode(std::string_view text, text_model::Normalization form);

// The length of the first grapheme, which is what a reader takes for one character. `text` must
// not be empty.
size_t GraphemeBytes(std::string_view text);

// By Unicode's White_Space property.
std::string_view TrimLeft(std::string_view text);
std::string_view TrimRight(std::string_view text);

// Whether the character at that end is one that \w matches.
bool StartsWithWordCharacter(std::string_view text);
bool EndsWithWordCharacter(std::string_view text);

}  // namespace berth

#endif  // BERTH_TEXT_UNICODE_H_
