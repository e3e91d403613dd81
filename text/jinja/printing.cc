#include "text/jinja/printing.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "text/jinja/budget.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace berth::jinja {
namespace {

using Kind = Value::Kind;

std::string FloatText(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 40> buffer{};
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(
      buffer.data(),
      std::to_chars(buffer.data(), buffer.data() + buffer.size(), number, format).ptr);
  return is_plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

std::string HexEscape(char letter, int digits, char32_t code) {
  std::array<char, 16> buffer{};
  std::snprintf(buffer.data(), buffer.size(), "\\%c%0*x", letter, digits,
                static_cast<unsigned>(code));
  return buffer.data();
}

void PrintQuoted(const Text& text, Text& out) {
  const auto has = [&](char quote) { return text.bytes().find(quote) != std::string_view::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  const auto escape = [&](char32_t code) -> std::string {
    if (code == '\\' || code == static_cast<char32_t>(quote))
      return {'\\', static_cast<char>(code)};
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    if (IsPrintable(code)) return "";
    if (code < 0x100) return HexEscape('x', 2, code);
    return code < 0x10000 ? HexEscape('u', 4, code) : HexEscape('U', 8, code);
  };
  out.Append({&quote, 1});
  AppendEscaped(text, escape, out);
  out.Append({&quote, 1});
}

// repr(value).
void Represent(const Value& value, Text& out) {
  if (value.is_undefined()) return out.Append("Undefined");
  if (!value.is_string()) return Print(value, out);
  if (value.is_markup()) out.Append("Markup(");
  PrintQuoted(value.text(), out);
  if (value.is_markup()) out.Append(")");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void Write(const Value& value, int level) {
    if (value.is_string()) return WriteString(value.text());
    if (value.is_dict()) return WriteDict(value.entries(), level);
    if (value.kind() != Kind::kList && value.kind() != Kind::kTuple)
      return out_.Append(Scalar(value));
    out_.Append("[");
    for (const Value& item : value.items()) {
      if (&item != value.items().data()) out_.Append(style_.comma);
      BreakLine(level + 1);
      Write(item, level + 1);
    }
    if (!value.items().empty()) BreakLine(level);
    out_.Append("]");
  }

 private:
  static Text Scalar(const Value& value) {
    if (value.is_none()) return Text("null");
    if (value.kind() == Kind::kBool) return Text(value.is_true() ? "true" : "false");
    if (!value.is_number()) Fail({"JSON has no form for ", value.Describe()});
    if (std::isnan(value.number())) return Text("NaN");
    if (std::isinf(value.number())) return Text(value.number() > 0 ? "Infinity" : "-Infinity");
    return Printed(value);
  }

  void WriteDict(Entries entries, int level) {
    if (style_.sorts_keys) {
      std::ranges::stable_sort(entries, [](const auto& left, const auto& right) {
        return IsLess(left.first, right.first);
      });
    }
    out_.Append("{");
    for (const auto& entry : entries) {
      if (&entry != entries.data()) out_.Append(style_.comma);
      BreakLine(level + 1);
      WriteString(entry.first.is_string() ? entry.first.text() : Scalar(entry.first));
      out_.Append(style_.colon);
      Write(entry.second, level + 1);
    }
    if (!entries.empty()) BreakLine(level);
    out_.Append("}");
  }

  void WriteString(const Text& text) {
    const auto escape = [&](char32_t code) -> std::string {
      if (code >= ' ' && code != '"' && code != '\\' && (code < 0x7F || !style_.is_ascii))
        return {};
      const size_t index = std::u32string_view(U"\"\\\b\f\n\r\t").find(code);
      if (index != std::u32string_view::npos) return {'\\', "\"\\bfnrt"[index]};
      if (code < 0x10000) return HexEscape('u', 4, code);
      return HexEscape('u', 4, 0xD800 + ((code - 0x10000) >> 10)) +
             HexEscape('u', 4, 0xDC00 + (code & 0x3FF));
    };
    out_.Append("\"");
    AppendEscaped(text, escape, out_);
    out_.Append("\"");
  }

  void BreakLine(int level) {
    if (!style_.indent) return;
    out_.Append("\n");
    for (int i = 0; i < level; ++i) out_.Append(*style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
};

}  // namespace

void Print(const Value& value, Text& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return;
    case Kind::kNone:
      return out.Append("None");
    case Kind::kBool:
      return out.Append(value.is_true() ? "True" : "False");
    case Kind::kInteger:
      return out.Append(std::to_string(value.integer()));
    case Kind::kFloat:
      return out.Append(FloatText(value.number()));
    case Kind::kString:
      return out.Append(value.text());
    case Kind::kList:
    case Kind::kTuple:
      out.Append(value.kind() == Kind::kList ? "[" : "(");
      for (const Value& item : value.items()) {
        if (&item != value.items().data()) out.Append(", ");
        Represent(item, out);
      }
      return out.Append(value.kind() == Kind::kList ? "]" : value.items().size() == 1 ? ",)" : ")");
    case Kind::kDict:
      out.Append("{");
      for (const auto& entry : value.entries()) {
        if (&entry != value.entries().data()) out.Append(", ");
        Represent(entry.first, out);
        out.Append(": ");
        Represent(entry.second, out);
      }
      return out.Append("}");
    case Kind::kGenerator:
    case Kind::kNamespace:
    case Kind::kLoop:
    case Kind::kFunction:
      Fail({"it cannot print ", value.Describe()});
  }
}

Text Printed(const Value& value) {
  Text text;
  Print(value, text);
  return text;
}

Text ToJson(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(style, text).Write(value, 0);
  return text;
}

Text FormatWithPercents(const Text& format, const Items& arguments) {
  Text result;
  size_t used = 0;
  size_t begin = 0;
  for (size_t at = 0; (at = Search(format.bytes(), "%", begin)) != std::string::npos;) {
    result.Append(format, begin, at);
    const std::string_view field = format.bytes().substr(at, 2);
    begin = at + field.size();
    if (field == "%%") {
      result.Append(format, at, at + 1);
      continue;
    }
    if (field != "%s" && field != "%d") Fail({"Berth does not implement the format ", field});
    if (used == arguments.size()) Fail({"a format has too few arguments"});
    const Value& argument = arguments[used++];
    Print(field == "%d" ? Value::Integer(argument.integer()) : argument, result);
  }
  if (used < arguments.size()) Fail({"a format has too many arguments"});
  result.Append(format, begin, format.size());
  return result;
}

}  // namespace berth::jinja
