// Values as text, byte for byte as Python writes them. Each throws a Failure for a value that
// Python would refuse, or would write with its address.

#ifndef BERTH_TEXT_JINJA_PRINTING_H_
#define BERTH_TEXT_JINJA_PRINTING_H_

#include <optional>

#include "text/jinja/value.h"

namespace berth::jinja {

// str(value), which is empty for an undefined one.
void Print(const Value& value, Text& out);
Text Printed(const Value& value);

// The arguments of json.dumps().
struct JsonStyle {
  bool is_ascii = false;
  bool sorts_keys = false;
  std::optional<Text> indent;
  Text comma;
  Text colon;
};
Text ToJson(const Value& value, const JsonStyle& style);

// `format % arguments`, with %s, %d and %% only.
Text FormatWithPercents(const Text& format, const Items& arguments);

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_PRINTING_H_
