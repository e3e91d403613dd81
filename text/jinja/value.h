#ifndef BERTH_TEXT_JINJA_VALUE_H_
#define BERTH_TEXT_JINJA_VALUE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/text.h"

namespace berth::jinja {

class Value;
struct Function;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;  // In order, with distinct keys.

// One of Python's values, as Jinja's immutable sandbox has them. Only a namespace can change, so
// copies share their contents, and threads may share a constant. By default it is undefined.
//
// Making a value counts against the budget. An accessor of another kind throws a Failure.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kTuple,
    kGenerator,  // What map() and select() give: a list that is true even when it is empty.
    kDict,
    kNamespace,
    kLoop,
    kFunction,
  };

  Value() = default;

  // `name` is what was looked for, for messages.
  static Value Undefined(std::string_view name);
  static Value None() { return {Kind::kNone, 0}; }
  static Value Bool(bool flag) { return {Kind::kBool, flag ? 1 : 0}; }
  static Value Integer(int64_t number) { return {Kind::kInteger, number}; }
  static Value Count(size_t count) { return Integer(static_cast<int64_t>(count)); }
  static Value Float(double number);
  static Value String(Text text);
  static Value String(std::string_view bytes) { return String(Text(bytes)); }
  // What `safe` gives. Adding a plain string to it escapes that string as HTML.
  static Value Markup(Text text);
  static Value List(Items items, Kind kind = Kind::kList);
  static Value Dict(Entries entries);
  // It does not own `entries`, so a namespace that holds itself cannot leak.
  static Value Namespace(Entries& entries);
  // The variable `loop`, at one of the items of `list`.
  static Value Loop(const Value& list, size_t index);
  static Value Callable(Function function);

  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::kUndefined; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_whole() const { return kind_ == Kind::kBool || kind_ == Kind::kInteger; }
  bool is_number() const { return is_whole() || kind_ == Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_markup() const { return is_string() && scalar_ != 0; }
  bool is_list() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  bool is_dict() const { return kind_ == Kind::kDict; }
  bool is_true() const;
  bool IsSameAs(const Value& other) const;

  int64_t integer() const;
  double number() const;
  const Text& text() const;
  std::string_view bytes() const { return text().bytes(); }
  const Items& items() const;      // Of a list or a loop.
  const Entries& entries() const;  // Of a dict or a namespace.
  Entries& attributes() const;     // Of a namespace.
  const Function& function() const;
  size_t loop_index() const { return scalar_; }

  // For messages: "a string", or "the undefined 'x'".
  std::string Describe() const;

 private:
  Value(Kind kind, int64_t scalar, std::shared_ptr<void> contents = nullptr, int nesting = 0);
  template <typename T>
  T& Contents(bool is_right_kind, std::string_view wanted) const;

  Kind kind_ = Kind::kUndefined;
  uint8_t nesting_ = 0;  // Bounded, so that comparing, printing and destroying may recurse.
  int64_t scalar_ = 0;
  std::shared_ptr<void> contents_;
};

struct Node;

// A global function, a method of `self`, or a macro.
struct Function {
  std::string name;
  Value self;
  const Node* macro = nullptr;
  uint64_t scope = 0;  // The serial number of the scope that defined the macro.
};

// Adds to a list that is being made. It fails before the list would be too large to keep.
void Push(Items& items, Value value);

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_VALUE_H_
