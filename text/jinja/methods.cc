// The methods of strings, dicts and lists.

#include <algorithm>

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
constexpr size_t kNowhere = std::string_view::npos;

template <Ends kEnds>
Value StripAt(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.Bind("chars");
  return Value::String(
      Strip(self.text(), kEnds, IsGiven(characters) ? &characters.text() : nullptr));
}

template <Case kCase>
Value InCase(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return Value::String(ChangeCase(self.text(), kCase));
}

template <Ends kEnd>
bool HasAffix(const Value& self, const Value& affix) {
  SpendOnCopying(affix.bytes().size());
  return kEnd == Ends::kLeft ? self.bytes().starts_with(affix.bytes())
                             : self.bytes().ends_with(affix.bytes());
}

template <Ends kEnd>
Value HasAnyAffix(const Value& self, const Arguments& arguments) {
  const auto [given] = arguments.Bind("affix");
  if (given.kind() != Kind::kTuple) return Value::Bool(HasAffix<kEnd>(self, given));
  return Value::Bool(std::ranges::any_of(
      given.items(), [&](const Value& affix) { return HasAffix<kEnd>(self, affix); }));
}

template <Ends kEnd>
Value RemoveAffix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.Bind("affix");
  if (!HasAffix<kEnd>(self, affix)) return self;
  const size_t begin = kEnd == Ends::kLeft ? affix.bytes().size() : 0;
  return Value::String(
      self.text().Slice(begin, begin + self.bytes().size() - affix.bytes().size()));
}

template <Ends kFrom>
Value SplitFrom(const Value& self, const Arguments& arguments) {
  const auto turned = [](const Text& text) { return kFrom == Ends::kLeft ? text : Reversed(text); };
  const auto [given, most] = arguments.Bind("sep", "maxsplit");
  const Text separator = IsGiven(given) ? turned(given.text()) : Text();
  Items pieces;
  Split(turned(self.text()), IsGiven(given) ? &separator : nullptr,
        IsGiven(most) ? most.integer() : -1,
        [&](const Text& piece) { Push(pieces, Value::String(turned(piece))); });
  if (kFrom == Ends::kRight) std::ranges::reverse(pieces);
  return Value::List(std::move(pieces));
}

Value Lines(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  Items lines;
  SplitLines(self.text(), [&](Text line) { Push(lines, Value::String(std::move(line))); });
  return Value::List(std::move(lines));
}

Value ReplaceIn(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.Bind("old", "new", "count");
  return Value::String(
      Replace(self.text(), old.text(), replacement.text(), IsGiven(count) ? count.integer() : -1));
}

Value Find(const Value& self, const Arguments& arguments) {
  const size_t at = Search(self.bytes(), arguments.Bind("sub")[0].bytes());
  return at == kNowhere ? Value::Integer(-1)
                        : Value::Count(CharacterCount(self.bytes().substr(0, at)));
}

Value CountParts(const Value& self, const Arguments& arguments) {
  int64_t count = -1;
  Split(self.text(), &arguments.Bind("sub")[0].text(), -1, [&](const Text&) { ++count; });
  return Value::Integer(count);
}

Value JoinWith(const Value& self, const Arguments& arguments) {
  return ApplyFilter("join", arguments.Bind("iterable")[0], {{self}});
}

// The fields {}, {0} and {name}, with no conversion or format.
Value Format(const Value& self, const Arguments& arguments) {
  const Text& format = self.text();
  SpendOnScanning(format.size());
  Text result;
  size_t next = 0;
  size_t begin = 0;
  for (size_t at = 0; (at = format.bytes().find_first_of("{}", begin)) != kNowhere;) {
    result.Append(format, begin, at);
    if (at + 1 < format.size() && format.bytes()[at + 1] == format.bytes()[at]) {
      result.Append(format, at, at + 1);
      begin = at + 2;
      continue;
    }
    const size_t end = format.bytes().find('}', at);
    if (end == kNowhere || end == at) Fail({"a format has a single brace"});
    const std::string_view field = format.bytes().substr(at + 1, end - at - 1);
    size_t index = field.empty() ? next++ : 0;
    const Value* value = FindEntry(arguments.named, Value::String(field));
    if ((field.empty() || absl::SimpleAtoi(field, &index)) && index < arguments.positional.size())
      value = &arguments.positional[index];
    if (value == nullptr) Fail({"no argument is called '", field, "', in a format"});
    Print(*value, result);
    begin = end + 1;
  }
  result.Append(format, begin, format.size());
  return Value::String(std::move(result));
}

Value Get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.Bind("key", "default");
  if (const Value* found = FindEntry(self.entries(), key)) return *found;
  return arguments.positional.size() > 1 ? fallback : Value::None();
}

Value Pairs(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return Value::List(PairsOf(self));
}

Value Keys(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return ListOf(self);
}

Value Values(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  Items values;
  for (const auto& entry : self.entries()) Push(values, entry.second);
  return Value::List(std::move(values));
}

Value Copy(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return self;
}

Value CountItems(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.Bind("value")[0];
  return Value::Integer(std::ranges::count_if(
      self.items(), [&](const Value& item) { return IsEqual(item, wanted); }));
}

Value Index(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.Bind("value");
  for (size_t i = 0; i < self.items().size(); ++i) {
    if (IsEqual(self.items()[i], wanted)) return Value::Count(i);
  }
  Fail({"index() does not find its value in the list"});
}

Value Cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) Fail({"a call has too few arguments"});
  return arguments.positional[self.loop_index() % arguments.positional.size()];
}

constexpr auto kOfStrings = std::to_array<Builtin>({
    {"capitalize", InCase<Case::kCapitalized>},
    {"count", CountParts},
    {"endswith", HasAnyAffix<Ends::kRight>},
    {"find", Find},
    {"format", Format},
    {"join", JoinWith},
    {"lower", InCase<Case::kLower>},
    {"lstrip", StripAt<Ends::kLeft>},
    {"removeprefix", RemoveAffix<Ends::kLeft>},
    {"removesuffix", RemoveAffix<Ends::kRight>},
    {"replace", ReplaceIn},
    {"rsplit", SplitFrom<Ends::kRight>},
    {"rstrip", StripAt<Ends::kRight>},
    {"split", SplitFrom<Ends::kLeft>},
    {"splitlines", Lines},
    {"startswith", HasAnyAffix<Ends::kLeft>},
    {"strip", StripAt<Ends::kBoth>},
    {"title", InCase<Case::kTitle>},
    {"upper", InCase<Case::kUpper>},
});
// A row without a function changes its object.
constexpr auto kOfDicts = std::to_array<Builtin>({{"get", Get},
                                                  {"items", Pairs},
                                                  {"keys", Keys},
                                                  {"values", Values},
                                                  {"copy", Copy},
                                                  {"clear"},
                                                  {"pop"},
                                                  {"popitem"},
                                                  {"setdefault"},
                                                  {"update"}});
constexpr auto kOfLists =
    std::to_array<Builtin>({{"count", CountItems}, {"index", Index}, {"copy", Copy}});
constexpr auto kOfLoops = std::to_array<Builtin>({{"cycle", Cycle}});

std::span<const Builtin> MethodsOf(const Value& object) {
  if (object.is_string()) return kOfStrings;
  if (object.is_dict()) return kOfDicts;
  if (object.is_list()) return kOfLists;
  if (object.kind() == Kind::kLoop) return kOfLoops;
  return {};
}

}  // namespace

std::optional<Value> FindMethod(const Value& object, std::string_view name) {
  const Builtin* method = FindBuiltin(MethodsOf(object), name);
  if (method == nullptr) return std::nullopt;
  if (method->call == nullptr) return Value::Undefined(name);
  return Value::Callable({.name = std::string(name), .self = object});
}

Value CallMethod(const Function& method, const Arguments& arguments) {
  return FindBuiltin(MethodsOf(method.self), method.name)->call(method.self, arguments);
}

}  // namespace berth::jinja
