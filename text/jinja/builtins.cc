#include "text/jinja/builtins.h"

#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/budget.h"

namespace berth::jinja {

void Arguments::BindAll(std::span<const std::string_view> names, std::span<Value> values) const {
  if (positional.size() > names.size()) Fail({"a call has too many arguments"});
  std::ranges::copy(positional, values.begin());
  for (const auto& [name, value] : named) {
    const size_t index = std::ranges::find(names, name.bytes()) - names.begin();
    if (index == names.size() || index < positional.size())
      Fail({"a call has the unexpected argument '", name.bytes(), "'"});
    values[index] = value;
  }
}

const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found != table.end() ? &*found : nullptr;
}

Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments) {
  static thread_local int depth = 0;  // map('map', 'map', ...) recurses without the evaluator.
  const Level level(depth, kMaxNesting);
  Spend(1 + arguments.positional.size());
  const Builtin* filter = FindBuiltin(ScalarFilters(), name);
  if (filter == nullptr) filter = FindBuiltin(ListFilters(), name);
  if (filter == nullptr) Fail({"Berth does not implement the filter '", name, "'"});
  return filter->call(subject, arguments);
}

Entries EntriesOf(const Arguments& arguments) {
  if (arguments.positional.size() > 1) Fail({"a call has too many arguments"});
  Entries entries;
  for (const Value& source : arguments.positional) {
    const Value pairs = source.is_dict() ? Value::List(PairsOf(source)) : ListOf(source);
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) Fail({"a dict must be made of pairs"});
      SetEntry(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) SetEntry(entries, name, value);
  return entries;
}

}  // namespace berth::jinja
