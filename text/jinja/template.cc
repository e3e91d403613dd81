#include "text/jinja/template.h"

#include "base/status.h"
#include "base/utf8.h"
#include "text/jinja/budget.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/parser.h"

namespace berth::jinja {
namespace {

absl::Status StatusOf(const Failure& failure) {
  if (failure.is_raised) return absl::AbortedError(Printable(failure.message));
  if (failure.line == 0) return Invalid(Printable(failure.message));
  return Invalid("line ", failure.line, ": ", Printable(failure.message));
}

Value ValueOf(const JsonValue& json, const OriginRule& origin_of);

Entries EntriesOf(const JsonValue::Object& members, const OriginRule& origin_of) {
  Entries entries;
  for (const auto& [key, value] : members)
    entries.emplace_back(Value::String(Text(key, Origin::kRequest)), ValueOf(value, origin_of));
  return entries;
}

Value ValueOf(const JsonValue& json, const OriginRule& origin_of) {
  if (const auto* flag = json.As<bool>()) return Value::Bool(*flag);
  if (const auto* integer = json.As<int64_t>()) return Value::Integer(*integer);
  if (const auto* number = json.As<double>()) return Value::Float(*number);
  if (const auto* text = json.As<std::string>()) return Value::String(Text(*text, origin_of(json)));
  if (const auto* members = json.As<JsonValue::Object>())
    return Value::Dict(EntriesOf(*members, origin_of));
  if (json.is_null()) return Value::None();
  Items items;
  for (const JsonValue& element : *json.As<JsonValue::Array>())
    Push(items, ValueOf(element, origin_of));
  return Value::List(std::move(items));
}

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes)
    return Invalid("it has ", source.size(), " bytes, and the limit is ", kMaxSourceBytes);
  if (!IsValidUtf8(source)) return Invalid("it is not valid UTF-8");
  try {
    return Template(std::make_shared<const Node>(ParseTemplate(source)));
  } catch (const Failure& failure) {
    return StatusOf(failure);
  }
}

absl::StatusOr<Text> Template::Render(const JsonValue::Object& variables,
                                      const OriginRule& origin_of) const {
  Budget budget;
  try {
    return Evaluate(*body_, EntriesOf(variables, origin_of));
  } catch (const Failure& failure) {
    return StatusOf(failure);
  }
}

}  // namespace berth::jinja
