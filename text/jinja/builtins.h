// The filters, tests, methods and functions that a template can call. Each kind is a table in a
// file of its own. A name that is in no table throws a Failure that gives the name.

#ifndef BERTH_TEXT_JINJA_BUILTINS_H_
#define BERTH_TEXT_JINJA_BUILTINS_H_

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace berth::jinja {

struct Arguments {
  // The value of each of these parameters, given by position or by name, or else undefined.
  // Throws a Failure if there is any other argument.
  template <typename... Names>
  std::array<Value, sizeof...(Names)> Bind(Names... names) const {
    std::array<Value, sizeof...(Names)> values;
    BindAll(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }
  void BindAll(std::span<const std::string_view> names, std::span<Value> values) const;

  Items positional;
  Entries named;
};

// Whether an optional parameter has a value other than none.
inline bool IsGiven(const Value& argument) {
  return !argument.is_undefined() && !argument.is_none();
}

// A row of a table. `subject` is what is filtered or tested, or the method's object.
struct Builtin {
  std::string_view name;
  Value (*call)(const Value& subject, const Arguments& arguments);
};

// Null if the table has no such row.
const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name);

std::span<const Builtin> ScalarFilters();
std::span<const Builtin> ListFilters();
Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments);

bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments);

// Null if Python's type has no such method. One that changes its object is undefined, as in the
// sandbox.
std::optional<Value> FindMethod(const Value& object, std::string_view name);
Value CallMethod(const Function& method, const Arguments& arguments);

// All but namespace(), which the evaluator has.
std::span<const Builtin> Globals();

// The entries that dict() and namespace() start with.
Entries EntriesOf(const Arguments& arguments);

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_BUILTINS_H_
