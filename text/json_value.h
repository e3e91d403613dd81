// JSON that is passed on to a model: tools, their arguments, and schemas. Unlike base/json.h, it
// keeps the order of an object's members, which decides what the model reads and writes.

#ifndef BERTH_TEXT_JSON_VALUE_H_
#define BERTH_TEXT_JSON_VALUE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace berth {

struct JsonMember;

// A value that owns all that is inside it. By default it is null.
struct JsonValue {
  static constexpr size_t kMaxDepth = 64;

  using Array = std::vector<JsonValue>;
  using Object = std::vector<JsonMember>;  // Its keys are distinct.

  // Fails, with a message that begins with `origin`, on bad syntax, bad UTF-8 or deep nesting.
  // A repeated key keeps its first place and its last value, as in Python.
  static absl::StatusOr<JsonValue> Parse(std::string_view text, std::string_view origin);

  // Null if it holds another type.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&data);
  }
  bool is_null() const { return data.index() == 0; }

  // A member, by linear search. Find() gives a null pointer if there is none, and the operator
  // gives a null value.
  const JsonValue* Find(std::string_view key) const;
  const JsonValue& operator[](std::string_view key) const;

  // On one line, with a space after each comma and colon, as chat templates write JSON.
  std::string Dump() const;

  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> data;
};

struct JsonMember {
  std::string key;
  JsonValue value;
};

// `text` as a JSON string, with its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);

}  // namespace berth

#endif  // BERTH_TEXT_JSON_VALUE_H_
