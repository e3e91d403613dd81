#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace berth::jinja {
namespace {

using Kind = Value::Kind;

[[noreturn]] void Refuse(std::string_view symbol, const Value& left, const Value& right) {
  Fail({"it cannot apply ", symbol, " to ", left.Describe(), " and ", right.Describe()});
}

bool Contains(const Value& container, const Value& item) {
  if (container.is_string()) return Search(container.bytes(), item.bytes()) != std::string::npos;
  if (container.is_dict()) return FindEntry(container.entries(), item) != nullptr;
  const Value list = ListOf(container);
  return std::ranges::any_of(list.items(), [&](const Value& next) { return IsEqual(next, item); });
}

Value OnIntegers(std::string_view symbol, int64_t left, int64_t right) {
  int64_t result = 1;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (symbol == "**") {
    for (; right > 0 && !overflows; --right) {
      Spend(1);
      overflows = __builtin_mul_overflow(result, left, &result);
    }
  } else if (left == INT64_MIN && right == -1) {
    overflows = true;
  } else {
    // Python rounds a quotient down.
    const bool rounds = left % right != 0 && (left < 0) != (right < 0);
    result = symbol == "%" ? left % right + (rounds ? right : 0) : left / right - (rounds ? 1 : 0);
  }
  if (overflows) Fail({"an integer needs more than 64 bits"});
  return Value::Integer(result);
}

Value OnNumbers(std::string_view symbol, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (symbol[0] == '/' || symbol == "%")) Fail({"it divides by zero"});
  if (left.is_whole() && right.is_whole() && symbol != "/" && (symbol != "**" || b >= 0))
    return OnIntegers(symbol, left.integer(), right.integer());
  if (symbol == "+") return Value::Float(a + b);
  if (symbol == "-") return Value::Float(a - b);
  if (symbol == "*") return Value::Float(a * b);
  if (symbol == "/") return Value::Float(a / b);
  if (symbol == "**") return Value::Float(std::pow(a, b));
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return Value::Float(symbol == "%" ? rest : std::round((a - rest) / b));
}

Value Add(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) {
    const bool is_markup = left.is_markup() || right.is_markup();
    Text sum;
    for (const Value* part : {&left, &right}) {
      if (is_markup && !part->is_markup()) {
        sum.Append(EscapeHtml(part->text()));
      } else {
        sum.Append(part->text());
      }
    }
    return is_markup ? Value::Markup(std::move(sum)) : Value::String(std::move(sum));
  }
  if (!left.is_list() || left.kind() != right.kind()) Refuse("+", left, right);
  Items sum = left.items();
  for (const Value& item : right.items()) Push(sum, item);
  return Value::List(std::move(sum), left.kind());
}

Value Repeat(const Value& sequence, int64_t count) {
  if (sequence.is_string()) {
    Text text;
    for (; count > 0; --count) text.Append(sequence.text());
    return Value::String(std::move(text));
  }
  Items items;
  for (; count > 0 && !sequence.items().empty(); --count) {
    for (const Value& item : sequence.items()) Push(items, item);
  }
  return Value::List(std::move(items), sequence.kind());
}

}  // namespace

bool IsEqual(const Value& left, const Value& right) {
  Spend(1);
  if (left.is_whole() && right.is_whole()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.kind() != right.kind()) return false;
  if (left.is_undefined() || left.IsSameAs(right)) return true;
  if (left.is_string()) {
    if (left.bytes().size() != right.bytes().size()) return false;
    SpendOnCopying(left.bytes().size());
    return left.bytes() == right.bytes();
  }
  if (left.is_list()) return std::ranges::equal(left.items(), right.items(), IsEqual);
  return left.is_dict() && left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const auto& entry) {
           const Value* other = FindEntry(right.entries(), entry.first);
           return other != nullptr && IsEqual(entry.second, *other);
         });
}

bool IsLess(const Value& left, const Value& right) {
  Spend(1);
  if (left.is_whole() && right.is_whole()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.is_string() && right.is_string()) {
    SpendOnCopying(std::min(left.bytes().size(), right.bytes().size()));
    return left.bytes() < right.bytes();
  }
  if (!left.is_list() || left.kind() != right.kind()) Refuse("<", left, right);
  const auto [mine, theirs] = std::ranges::mismatch(left.items(), right.items(), IsEqual);
  return theirs != right.items().end() && (mine == left.items().end() || IsLess(*mine, *theirs));
}

bool Compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return IsEqual(left, right) == (symbol == "==");
  if (symbol.ends_with("in")) return Contains(right, left) == (symbol == "in");
  const bool is_strictly = symbol[0] == '<' ? IsLess(left, right) : IsLess(right, left);
  return is_strictly || (symbol.ends_with('=') && IsEqual(left, right));
}

Value Calculate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") {
    Text text = Printed(left);
    Print(right, text);
    return Value::String(std::move(text));
  }
  if (left.is_number() && right.is_number()) return OnNumbers(symbol, left, right);
  if (symbol == "+") return Add(left, right);
  if (symbol == "*" && right.is_whole()) return Repeat(left, right.integer());
  if (symbol == "*" && left.is_whole()) return Repeat(right, left.integer());
  if (symbol != "%" || !left.is_string()) Refuse(symbol, left, right);
  return Value::String(
      FormatWithPercents(left.text(), right.kind() == Kind::kTuple ? right.items() : Items{right}));
}

}  // namespace berth::jinja
