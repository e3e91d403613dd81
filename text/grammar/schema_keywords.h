// What the keywords of a JSON schema say, apart from any grammar.

#ifndef BERTH_TEXT_GRAMMAR_SCHEMA_KEYWORDS_H_
#define BERTH_TEXT_GRAMMAR_SCHEMA_KEYWORDS_H_

#include <cstdint>
#include <string_view>

#include "text/json_value.h"

namespace berth::schema {

// A set of JSON's types. A "number" is kInteger | kFraction.
using Types = uint32_t;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16,
                       kArray = 32, kObject = 64, kAnyType = 127;

Types TypeOf(const JsonValue& value);

// What the keyword `type` allows: all if it is absent, and none if it is malformed.
Types DeclaredTypes(const JsonValue& schema);

// Whether a keyword says nothing about which values are valid.
bool IsAnnotation(const JsonMember& keyword);

// The types that an enforced keyword such as maxLength restricts. 0 for any other keyword.
Types TypesRestrictedBy(std::string_view keyword);

// What a `$ref` of the form "#/a/b" points to. Null if it has another form, or points to nothing.
const JsonValue* Resolve(const JsonValue& root, const JsonValue& reference);

// Whether it is plain that no value fits two of `options`: by their types, their constant strings,
// or the constant strings of a required property.
bool AreExclusive(const JsonValue& root, const JsonValue::Array& options);

}  // namespace berth::schema

#endif  // BERTH_TEXT_GRAMMAR_SCHEMA_KEYWORDS_H_
