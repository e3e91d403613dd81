#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "text/jinja/budget.h"

namespace berth::jinja {
namespace {

template <typename T>
struct Charged {
  Charged(T given, size_t bytes) : contents(std::move(given)), charge(sizeof(Charged) + bytes) {}

  T contents;
  Charge charge;
};

template <typename T>
std::shared_ptr<void> Share(T contents, size_t bytes) {
  const auto owner = std::make_shared<Charged<T>>(std::move(contents), bytes);
  return {owner, &owner->contents};
}

}  // namespace

Value::Value(Kind kind, int64_t scalar, std::shared_ptr<void> contents, int nesting)
    : kind_(kind), nesting_(nesting), scalar_(scalar), contents_(std::move(contents)) {
  if (nesting > kMaxNesting)
    Fail({"a value nests more than ", std::to_string(kMaxNesting), " levels deep"});
}

Value Value::Undefined(std::string_view name) {
  name = name.substr(0, 40);
  return {Kind::kUndefined, 0, Share(std::string(name), name.size())};
}

Value Value::Float(double number) { return {Kind::kFloat, std::bit_cast<int64_t>(number)}; }

Value Value::String(Text text) {
  const size_t bytes = 2 * text.size();
  return {Kind::kString, 0, Share(std::move(text), bytes)};
}

Value Value::Markup(Text text) {
  Value value = String(std::move(text));
  value.scalar_ = 1;
  return value;
}

Value Value::List(Items items, Kind kind) {
  Spend(1 + items.size() / 4);
  int nesting = 0;
  for (const Value& item : items) nesting = std::max<int>(nesting, item.nesting_);
  const size_t bytes = items.capacity() * sizeof(Value);
  return {kind, 0, Share(std::move(items), bytes), nesting + 1};
}

Value Value::Dict(Entries entries) {
  Spend(1 + entries.size() / 2);
  int nesting = 0;
  for (const auto& [key, value] : entries)
    nesting = std::max<int>({nesting, key.nesting_, value.nesting_});
  const size_t bytes = entries.capacity() * 2 * sizeof(Value);
  return {Kind::kDict, 0, Share(std::move(entries), bytes), nesting + 1};
}

Value Value::Namespace(Entries& entries) {
  return {Kind::kNamespace, 0, std::shared_ptr<void>(std::shared_ptr<void>(), &entries)};
}

Value Value::Loop(const Value& list, size_t index) {
  return {Kind::kLoop, static_cast<int64_t>(index), list.contents_, list.nesting_};
}

Value Value::Callable(Function function) {
  const int nesting = function.self.nesting_ + 1;
  const size_t bytes = function.name.size();
  return {Kind::kFunction, 0, Share(std::move(function), bytes), nesting};
}

bool Value::is_true() const {
  if (is_undefined() || is_none()) return false;
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (kind_ == Kind::kList || kind_ == Kind::kTuple) return !items().empty();
  return !is_dict() || !entries().empty();
}

bool Value::IsSameAs(const Value& other) const {
  return kind_ == other.kind_ && scalar_ == other.scalar_ && contents_ == other.contents_;
}

template <typename T>
T& Value::Contents(bool is_right_kind, std::string_view wanted) const {
  if (!is_right_kind) Fail({"it needs ", wanted, ", and has ", Describe()});
  return *static_cast<T*>(contents_.get());
}

int64_t Value::integer() const {
  if (!is_whole()) Fail({"it needs an integer, and has ", Describe()});
  return scalar_;
}

double Value::number() const {
  if (!is_number()) Fail({"it needs a number, and has ", Describe()});
  return is_whole() ? static_cast<double>(scalar_) : std::bit_cast<double>(scalar_);
}

const Text& Value::text() const { return Contents<Text>(is_string(), "a string"); }

const Items& Value::items() const {
  return Contents<Items>(is_list() || kind_ == Kind::kLoop, "a list");
}

const Entries& Value::entries() const {
  return Contents<Entries>(is_dict() || kind_ == Kind::kNamespace, "a dict");
}

Entries& Value::attributes() const {
  return Contents<Entries>(kind_ == Kind::kNamespace, "a namespace");
}

const Function& Value::function() const {
  return Contents<Function>(kind_ == Kind::kFunction, "a function");
}

std::string Value::Describe() const {
  constexpr std::array kNames = {
      "an undefined value", "none",   "a boolean", "an integer",  "a float",
      "a string",           "a list", "a tuple",   "a generator", "a dict",
      "a namespace",        "a loop", "a function"};
  if (!is_undefined() || contents_ == nullptr) return kNames[static_cast<size_t>(kind_)];
  return "the undefined '" + *static_cast<const std::string*>(contents_.get()) + "'";
}

void Push(Items& items, Value value) {
  constexpr size_t kMaxItems = size_t{1} << 20;
  if (items.size() >= kMaxItems)
    Fail({"it makes a list of more than ", std::to_string(kMaxItems), " items"});
  Spend(1);
  items.push_back(std::move(value));
}

}  // namespace berth::jinja
