// The filters of lists and dicts.

#include <algorithm>
#include <ranges>

#include "absl/strings/numbers.h"
#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace berth::jinja {
namespace {

using Kind = Value::Kind;

// Follows a path such as "function.name". Without one, it is the item itself.
Value Follow(Value item, const Value& path) {
  if (!IsGiven(path)) return item;
  if (!path.is_string()) return GetItem(item, path);
  const Text dot(".");
  Split(path.text(), &dot, -1, [&](const Text& part) {
    int64_t index = 0;
    const bool is_index = absl::SimpleAtoi(part.bytes(), &index);
    item = GetItem(item, is_index ? Value::Integer(index) : Value::String(part));
  });
  return item;
}

// Each item, after the key by which it is compared.
Entries Keyed(const Value& subject, const Value& path, const Value& is_case_sensitive) {
  Entries keyed;
  for (const Value list = ListOf(subject); const Value& item : list.items()) {
    Spend(1);
    Value key = Follow(item, path);
    if (key.is_string() && !is_case_sensitive.is_true())
      key = Value::String(ChangeCase(key.text(), Case::kLower));
    keyed.emplace_back(std::move(key), item);
  }
  return keyed;
}

Items Sorted(Entries keyed, bool is_reversed) {
  // It stays within bounds even if NaNs make the order inconsistent, which std::sort need not.
  std::ranges::stable_sort(keyed, [&](const auto& left, const auto& right) {
    return is_reversed ? IsLess(right.first, left.first) : IsLess(left.first, right.first);
  });
  Items items;
  for (auto& entry : keyed) Push(items, std::move(entry.second));
  return items;
}

// The arguments that follow the first `count`, for a filter or a test that is given by name.
Arguments After(const Arguments& arguments, size_t count) {
  if (arguments.positional.size() < count) Fail({"a call has too few arguments"});
  const auto begin = arguments.positional.begin() + static_cast<ptrdiff_t>(count);
  return {{begin, arguments.positional.end()}, arguments.named};
}

Value Length(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  return Value::Count(LengthOf(subject));
}

Value List(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  return Value::List(ListOf(subject).items());
}

template <int kIndex>
Value AtEnd(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  return GetItem(ListOf(subject), Value::Integer(kIndex));
}

Value Reverse(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  if (subject.is_string()) return Value::String(Reversed(subject.text()));
  Items items = ListOf(subject).items();
  std::ranges::reverse(items);
  return Value::List(std::move(items), Kind::kGenerator);
}

Value Pairs(const Value& subject, const Arguments& arguments) {
  arguments.Bind();
  return Value::List(subject.is_undefined() ? Items() : PairsOf(subject), Kind::kGenerator);
}

Value Join(const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = arguments.Bind("d", "attribute");
  Text text;
  for (const Value list = ListOf(subject); const Value& item : list.items()) {
    Spend(1);
    if (&item != list.items().data()) Print(separator, text);
    Print(Follow(item, path), text);
  }
  return Value::String(std::move(text));
}

Value Sum(const Value& subject, const Arguments& arguments) {
  const auto [path, start] = arguments.Bind("attribute", "start");
  Value sum = start.is_undefined() ? Value::Integer(0) : start;
  for (const Value list = ListOf(subject); const Value& item : list.items()) {
    Spend(1);
    sum = Calculate("+", sum, Follow(item, path));
  }
  return sum;
}

Value Sort(const Value& subject, const Arguments& arguments) {
  const auto [reverse, sensitive, path] = arguments.Bind("reverse", "case_sensitive", "attribute");
  return Value::List(Sorted(Keyed(subject, path, sensitive), reverse.is_true()));
}

Value SortDict(const Value& subject, const Arguments& arguments) {
  const auto [sensitive, by, reverse] = arguments.Bind("case_sensitive", "by", "reverse");
  const Value place = Value::Integer(IsGiven(by) && by.bytes() == "value" ? 1 : 0);
  return Value::List(
      Sorted(Keyed(Value::List(PairsOf(subject)), place, sensitive), reverse.is_true()));
}

template <bool kIsMaximum>
Value Extreme(const Value& subject, const Arguments& arguments) {
  const auto [sensitive, path] = arguments.Bind("case_sensitive", "attribute");
  const Items items = Sorted(Keyed(subject, path, sensitive), kIsMaximum);
  return items.empty() ? Value() : items[0];
}

Value Unique(const Value& subject, const Arguments& arguments) {
  const auto [sensitive, path] = arguments.Bind("case_sensitive", "attribute");
  Entries seen;
  Items items;
  for (const auto& entry : Keyed(subject, path, sensitive)) {
    if (FindEntry(seen, entry.first) != nullptr) continue;
    seen.push_back(entry);
    Push(items, entry.second);
  }
  return Value::List(std::move(items), Kind::kGenerator);
}

// Jinja's map() and select() take anything false, such as none, as empty.
Value InputOf(const Value& subject) { return ListOf(subject.is_true() ? subject : Value()); }

Value Map(const Value& subject, const Arguments& arguments) {
  Items items;
  const Value list = InputOf(subject);
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.Bind("attribute", "default");
    for (const Value& item : list.items()) {
      const Value found = Follow(item, path);
      Push(items, found.is_undefined() && IsGiven(fallback) ? fallback : found);
    }
  } else {
    const Arguments rest = After(arguments, 1);
    for (const Value& item : list.items())
      Push(items, ApplyFilter(arguments.positional[0].bytes(), item, rest));
  }
  return Value::List(std::move(items), Kind::kGenerator);
}

template <bool kKeeps, size_t kPaths>
Value Select(const Value& subject, const Arguments& arguments) {
  const bool has_test = !After(arguments, kPaths).positional.empty();
  const Arguments rest = After(arguments, kPaths + (has_test ? 1 : 0));
  Items items;
  for (const Value list = InputOf(subject); const Value& item : list.items()) {
    Spend(1);
    const Value tested = kPaths > 0 ? Follow(item, arguments.positional[0]) : item;
    const bool passes =
        has_test ? ApplyTest(arguments.positional[kPaths].bytes(), tested, rest) : tested.is_true();
    if (passes == kKeeps) Push(items, item);
  }
  return Value::List(std::move(items), Kind::kGenerator);
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"count", Length},
    {"dictsort", SortDict},
    {"first", AtEnd<0>},
    {"items", Pairs},
    {"join", Join},
    {"last", AtEnd<-1>},
    {"length", Length},
    {"list", List},
    {"map", Map},
    {"max", Extreme<true>},
    {"min", Extreme<false>},
    {"reject", Select<false, 0>},
    {"rejectattr", Select<false, 1>},
    {"reverse", Reverse},
    {"select", Select<true, 0>},
    {"selectattr", Select<true, 1>},
    {"sort", Sort},
    {"sum", Sum},
    {"unique", Unique},
});

}  // namespace

std::span<const Builtin> ListFilters() { return kFilters; }

}  // namespace berth::jinja
