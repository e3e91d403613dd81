#include "text/jinja/access.h"

#include <algorithm>
#include <optional>

#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace berth::jinja {
namespace {

using Kind = Value::Kind;

std::optional<Value> LoopAttribute(const Value& loop, std::string_view name) {
  const Items& items = loop.items();
  const size_t index = loop.loop_index();
  if (name == "index0") return Value::Count(index);
  if (name == "index") return Value::Count(index + 1);
  if (name == "first") return Value::Bool(index == 0);
  if (name == "last") return Value::Bool(index + 1 == items.size());
  if (name == "length") return Value::Count(items.size());
  if (name == "revindex") return Value::Count(items.size() - index);
  if (name == "revindex0") return Value::Count(items.size() - index - 1);
  if (name == "depth" || name == "depth0") return Value::Count(name == "depth" ? 1 : 0);
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && index + 1 < items.size()) return items[index + 1];
  return std::nullopt;
}

std::optional<Value> Attribute(const Value& object, const Value& name) {
  if (object.kind() == Kind::kNamespace) {
    const Value* found = FindEntry(object.entries(), name);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (object.kind() == Kind::kLoop) {
    if (std::optional<Value> found = LoopAttribute(object, name.bytes())) return found;
  }
  return FindMethod(object, name.bytes());
}

std::optional<size_t> Position(const Value& key, size_t size) {
  const int64_t index = key.integer() + (key.integer() < 0 ? static_cast<int64_t>(size) : 0);
  return static_cast<uint64_t>(index) < size ? std::optional<size_t>(index) : std::nullopt;
}

std::optional<Value> Item(const Value& object, const Value& key) {
  if (object.is_dict()) {
    if (const Value* found = FindEntry(object.entries(), key)) return *found;
  } else if (object.is_list() && key.is_whole()) {
    if (const auto at = Position(key, object.items().size())) return object.items()[*at];
  } else if (object.is_string() && key.is_whole()) {
    const std::vector<uint32_t> offsets = CharacterOffsets(object.bytes());
    if (const auto at = Position(key, offsets.size() - 1))
      return Value::String(object.text().Slice(offsets[*at], offsets[*at + 1]));
  }
  return std::nullopt;
}

Value Missing(const Value& object, const Value& key) {
  if (object.is_undefined()) Fail({"it looks inside ", object.Describe()});
  return key.is_string() ? Value::Undefined(key.bytes()) : Value();
}

}  // namespace

const Value* FindEntry(const Entries& entries, const Value& key) {
  for (const auto& entry : entries) {
    if (IsEqual(entry.first, key)) return &entry.second;
  }
  return nullptr;
}

void SetEntry(Entries& entries, Value key, Value value) {
  for (auto& entry : entries) {
    if (!IsEqual(entry.first, key)) continue;
    entry.second = std::move(value);
    return;
  }
  entries.emplace_back(std::move(key), std::move(value));
}

Value GetAttribute(const Value& object, const Value& name) {
  if (std::optional<Value> found = Attribute(object, name)) return *std::move(found);
  if (std::optional<Value> found = Item(object, name)) return *std::move(found);
  return Missing(object, name);
}

Value GetItem(const Value& object, const Value& key) {
  std::optional<Value> found = Item(object, key);
  if (!found && key.is_string()) found = Attribute(object, key);
  return found ? *std::move(found) : Missing(object, key);
}

Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  const std::vector<uint32_t> offsets =
      object.is_string() ? CharacterOffsets(object.bytes()) : std::vector<uint32_t>();
  const auto size =
      static_cast<int64_t>(object.is_string() ? offsets.size() - 1 : object.items().size());
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) Fail({"a slice has a step of zero"});
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_low) {
    if (given.is_none()) return is_low ? lowest : lowest + size;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, lowest + size);
  };
  const int64_t begin = bound(start, stride > 0);
  const int64_t end = bound(stop, stride < 0);
  if (object.is_string() && stride == 1)
    return Value::String(object.text().Slice(offsets[begin], offsets[std::max(begin, end)]));
  Text text;
  Items items;
  for (int64_t at = begin; stride > 0 ? at < end : at > end; at += stride) {
    if (object.is_string()) {
      text.Append(object.text(), offsets[at], offsets[at + 1]);
    } else {
      Push(items, object.items()[at]);
    }
  }
  if (object.is_string()) return Value::String(std::move(text));
  return Value::List(std::move(items), object.kind() == Kind::kTuple ? Kind::kTuple : Kind::kList);
}

Value ListOf(const Value& iterable) {
  if (iterable.is_list()) return iterable;
  Items items;
  if (iterable.is_dict()) {
    for (const auto& entry : iterable.entries()) Push(items, entry.first);
  } else if (iterable.is_string()) {
    const std::vector<uint32_t> offsets = CharacterOffsets(iterable.bytes());
    for (size_t i = 1; i < offsets.size(); ++i)
      Push(items, Value::String(iterable.text().Slice(offsets[i - 1], offsets[i])));
  } else if (!iterable.is_undefined()) {
    Fail({"it cannot iterate over ", iterable.Describe()});
  }
  return Value::List(std::move(items));
}

Items PairsOf(const Value& dict) {
  Items pairs;
  for (const auto& [key, value] : dict.entries())
    Push(pairs, Value::List({key, value}, Kind::kTuple));
  return pairs;
}

size_t LengthOf(const Value& value) {
  if (value.is_undefined()) return 0;
  if (value.is_string()) return CharacterCount(value.bytes());
  return value.is_dict() ? value.entries().size() : value.items().size();
}

}  // namespace berth::jinja
