// The filters of strings and numbers.

#include <cmath>

#include "absl/strings/numbers.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace berth::jinja {
namespace {

// A string filter keeps the mark of `safe`.
Value Like(const Value& subject, Text text) {
  return subject.is_markup() ? Value::Markup(std::move(text)) : Value::String(std::move(text));
}

// A number of spaces, or a string.
Text Indentation(const Value& width) {
  return (width.is_string() ? width : Calculate("*", Value::String(" "), width)).text();
}

Value Default(const Value& subject, const Arguments& arguments) {
  const auto [fallback, boolean] = arguments.Bind("default_value", "boolean");
  if (boolean.is_true() ? subject.is_true() : !subject.is_undefined()) return subject;
  return arguments.positional.empty() && fallback.is_undefined() ? Value::String("") : fallback;
}

Value String(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  return subject.is_string() ? subject : Value::String(Printed(subject));
}

Value Safe(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  return Value::Markup(Printed(subject));
}

Value Escape(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  return subject.is_markup() ? subject : Value::Markup(EscapeHtml(Printed(subject)));
}

Value Trim(const Value& subject, const Arguments& arguments) {
  const auto [characters] = arguments.Bind("chars");
  return Like(subject, Strip(Printed(subject), Ends::kBoth,
                             IsGiven(characters) ? &characters.text() : nullptr));
}

template <Case kCase>
Value InCase(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  return Like(subject, ChangeCase(Printed(subject), kCase));
}

Value ReplaceIn(const Value& subject, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.Bind("old", "new", "count");
  return Value::String(Replace(Printed(subject), Printed(old), Printed(replacement),
                               IsGiven(count) ? count.integer() : -1));
}

Value Indent(const Value& subject, const Arguments& arguments) {
  const auto values = arguments.Bind("width", "first", "blank");
  const Text indentation = Indentation(IsGiven(values[0]) ? values[0] : Value::Integer(4));
  Text lines = subject.text();
  lines.Append("\n");
  Text result = values[1].is_true() ? indentation : Text();
  bool is_first = true;
  SplitLines(lines, [&](const Text& line) {
    if (!std::exchange(is_first, false)) {
      result.Append("\n");
      if (values[2].is_true() || !line.empty()) result.Append(indentation);
    }
    result.Append(line);
  });
  return Like(subject, std::move(result));
}

Value Format(const Value& subject, const Arguments& arguments) {
  if (!arguments.named.empty()) Fail({"Berth does not implement the format filter with names"});
  return Value::String(FormatWithPercents(Printed(subject), arguments.positional));
}

// transformers' filter, which has the parameters of json.dumps() and escapes no HTML.
Value Json(const Value& subject, const Arguments& arguments) {
  const auto [ascii, indent, separators, sorts] =
      arguments.Bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style = {.is_ascii = ascii.is_true(),
                     .sorts_keys = sorts.is_true(),
                     .comma = Text(IsGiven(indent) ? "," : ", "),
                     .colon = Text(": ")};
  if (IsGiven(indent)) style.indent = Indentation(indent);
  if (IsGiven(separators)) {
    if (separators.items().size() != 2) Fail({"tojson needs two separators"});
    style.comma = separators.items()[0].text();
    style.colon = separators.items()[1].text();
  }
  return Value::String(ToJson(subject, style));
}

std::optional<double> AsFloat(const Value& subject) {
  if (subject.is_number() || subject.is_undefined()) return subject.number();
  if (!subject.is_string()) return std::nullopt;
  SpendOnScanning(subject.bytes().size());
  double number = 0;
  return absl::SimpleAtod(subject.bytes(), &number) ? std::optional(number) : std::nullopt;
}

Value Float(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.Bind("default");
  if (const std::optional<double> number = AsFloat(subject)) return Value::Float(*number);
  return fallback.is_undefined() ? Value::Float(0) : fallback;
}

Value Int(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.Bind("default");
  if (subject.is_whole()) return Value::Integer(subject.integer());
  const std::optional<double> number = AsFloat(subject);
  if (!number || !std::isfinite(*number))
    return fallback.is_undefined() ? Value::Integer(0) : fallback;
  if (int64_t exact = 0; subject.is_string() && absl::SimpleAtoi(subject.bytes(), &exact))
    return Value::Integer(exact);
  if (std::abs(*number) >= 0x1p63) Fail({"an integer needs more than 64 bits"});
  return Value::Integer(static_cast<int64_t>(*number));
}

Value Abs(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  return Calculate("*", subject, Value::Integer(subject.number() < 0 ? -1 : 1));
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"abs", Abs},
    {"capitalize", InCase<Case::kCapitalized>},
    {"d", Default},
    {"default", Default},
    {"e", Escape},
    {"escape", Escape},
    {"float", Float},
    {"format", Format},
    {"indent", Indent},
    {"int", Int},
    {"lower", InCase<Case::kLower>},
    {"replace", ReplaceIn},
    {"safe", Safe},
    {"string", String},
    {"title", InCase<Case::kJinjaTitle>},
    {"tojson", Json},
    {"trim", Trim},
    {"upper", InCase<Case::kUpper>},
});

}  // namespace

std::span<const Builtin> ScalarFilters() { return kFilters; }

}  // namespace berth::jinja
