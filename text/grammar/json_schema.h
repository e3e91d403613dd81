#ifndef BERTH_TEXT_GRAMMAR_JSON_SCHEMA_H_
#define BERTH_TEXT_GRAMMAR_JSON_SCHEMA_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "text/grammar/grammar.h"
#include "text/grammar/schema_keywords.h"
#include "text/json_value.h"

namespace berth {

inline constexpr size_t kMaxSchemaValues = 10'000;
inline constexpr size_t kMaxGrammarSize = 500'000;

// A rule for JSON texts, of one of `types`, that are valid under `schema`. It does not match every
// such text: members come in the schema's order, an object that declares properties gets no others,
// and white space is limited.
//
// `schema` is untrusted. A keyword that the rule would not enforce fails with kUnimplemented. An
// error begins with `origin`, and names the keyword and its place.
absl::StatusOr<Grammar::Rule> AddJsonSchema(Grammar& grammar, const JsonValue& schema,
                                            std::string_view origin,
                                            schema::Types types = schema::kAnyType);

}  // namespace berth

#endif  // BERTH_TEXT_GRAMMAR_JSON_SCHEMA_H_
