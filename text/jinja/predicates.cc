// Jinja's tests: what may follow `is`.

#include <algorithm>

#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace berth::jinja {
namespace {

using Kind = Value::Kind;

// An undefined value can be measured and iterated over, so it passes.
bool IsIterable(const Value& value) {
  return value.is_undefined() || value.is_string() || value.is_list() || value.is_dict();
}

bool LeavesRemainder(const Value& value, const Value& divisor) {
  return Calculate("%", value, divisor).is_true();
}

struct Predicate {
  std::string_view name;
  bool (*holds)(const Value& value);
};

constexpr auto kPredicates = std::to_array<Predicate>({
    {"defined", [](const Value& v) { return !v.is_undefined(); }},
    {"undefined", [](const Value& v) { return v.is_undefined(); }},
    {"none", [](const Value& v) { return v.is_none(); }},
    {"string", [](const Value& v) { return v.is_string(); }},
    {"mapping", [](const Value& v) { return v.is_dict(); }},
    {"iterable", IsIterable},
    {"sequence", [](const Value& v) { return IsIterable(v) && v.kind() != Kind::kGenerator; }},
    {"boolean", [](const Value& v) { return v.kind() == Kind::kBool; }},
    {"true", [](const Value& v) { return v.kind() == Kind::kBool && v.is_true(); }},
    {"false", [](const Value& v) { return v.kind() == Kind::kBool && !v.is_true(); }},
    {"number", [](const Value& v) { return v.is_number(); }},
    {"integer", [](const Value& v) { return v.kind() == Kind::kInteger; }},
    {"float", [](const Value& v) { return v.kind() == Kind::kFloat; }},
    {"callable", [](const Value& v) { return v.kind() == Kind::kFunction || v.is_undefined(); }},
    {"odd", [](const Value& v) { return LeavesRemainder(v, Value::Integer(2)); }},
    {"even", [](const Value& v) { return !LeavesRemainder(v, Value::Integer(2)); }},
});

// Each name of a comparison, and its symbol.
constexpr auto kComparisons = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"eq", "=="},
    {"equalto", "=="},
    {"ne", "!="},
    {"lt", "<"},
    {"lessthan", "<"},
    {"le", "<="},
    {"gt", ">"},
    {"greaterthan", ">"},
    {"ge", ">="},
    {"in", "in"},
});

}  // namespace

bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments) {
  if (const auto* found = std::ranges::find(kPredicates, name, &Predicate::name);
      found != kPredicates.end()) {
    arguments.Bind();
    return found->holds(subject);
  }
  const auto [other] = arguments.Bind("other");
  if (name == "sameas") return subject.IsSameAs(other);
  if (name == "divisibleby") return !LeavesRemainder(subject, other);
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return Compare(symbol, subject, other);
  }
  Fail({"Berth does not implement the test '", name, "'"});
}

}  // namespace berth::jinja
