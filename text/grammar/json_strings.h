// Rules for what stands between the quotes of a JSON string. All that they match is valid UTF-8.

#ifndef BERTH_TEXT_GRAMMAR_JSON_STRINGS_H_
#define BERTH_TEXT_GRAMMAR_JSON_STRINGS_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "text/grammar/grammar.h"

namespace berth {

// Any one character, plain or escaped.
Grammar::Rule AddJsonCharacter(Grammar& grammar);

// Contents in which a search for the regular expression succeeds. \d, \w, \s and their opposites
// give ASCII only. Look-around, back references, flags and the like fail with kUnimplemented.
absl::StatusOr<Grammar::Rule> AddJsonPattern(Grammar& grammar, std::string_view pattern);

// A pattern whose strings all have that `format` of JSON Schema. Null if there is none.
std::optional<std::string> PatternOfFormat(std::string_view format);

}  // namespace berth

#endif  // BERTH_TEXT_GRAMMAR_JSON_STRINGS_H_
