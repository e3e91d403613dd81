#include "text/jinja/evaluator.h"

#include <algorithm>
#include <deque>
#include <span>

#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/scope.h"

namespace berth::jinja {
namespace {

using enum Node::Kind;

class Evaluator {
 public:
  Text Run(const Node& body, const Entries& variables) {
    Scope scope(scopes_, nullptr);
    for (const auto& [name, value] : variables) scope.Set(name.bytes(), value);
    Text out;
    output_ = &out;
    try {
      Execute(body, scope, out);
    } catch (Failure& failure) {
      failure.line = line_;
      throw;
    }
    output_ = nullptr;
    return out;
  }

 private:
  enum class Flow { kOn, kLeaveLoop, kNextItem };

  struct Namespace {
    explicit Namespace(Entries given)
        : entries(std::move(given)), charge(256 + entries.size() * 2 * sizeof(Value)) {}

    Entries entries;
    Charge charge;
  };

  Flow Execute(const Node& node, Scope& scope, Text& out) {
    const Level level(depth_, kMaxDepth);
    Spend(1);
    line_ = node.line;
    if (node.kind == kBody) {
      for (const Node& statement : node.children) {
        if (const Flow flow = Execute(statement, scope, out); flow != Flow::kOn) return flow;
      }
    } else if (node.kind == kIf) {
      for (size_t i = 0; i < node.children.size(); i += 2) {
        if (i + 1 == node.children.size()) return Execute(node.children[i], scope, out);
        if (Compute(node.children[i], scope).is_true())
          return Execute(node.children[i + 1], scope, out);
      }
    } else if (node.kind == kFor) {
      return Loop(node, scope, out);
    } else if (node.kind == kSet) {
      Assign(node.children[0], Compute(node.children[1], scope), scope);
    } else if (node.kind == kMacro) {
      scope.Set(node.name, Value::Callable({.macro = &node, .scope = scope.serial()}));
    } else if (node.kind == kBreak || node.kind == kContinue) {
      return node.kind == kBreak ? Flow::kLeaveLoop : Flow::kNextItem;
    } else {
      Print(Compute(node, scope), out);
    }
    return Flow::kOn;
  }

  static void Assign(const Node& target, const Value& value, Scope& scope) {
    if (target.kind == kVariable) return scope.Set(target.name, value);
    if (target.kind == kAttribute)
      return SetEntry(Look(target.children[0].name, scope).attributes(), target.value, value);
    const Value list = ListOf(value);
    if (list.items().size() != target.children.size())
      Fail({"it unpacks the wrong number of values"});
    for (size_t i = 0; i < target.children.size(); ++i)
      Assign(target.children[i], list.items()[i], scope);
  }

  // Each turn has a scope of its own, so only a namespace carries a value to the next.
  Flow Loop(const Node& node, Scope& outer, Text& out) {
    const Node& target = node.children[0];
    Items kept;
    for (const Value all = ListOf(Compute(node.children[1], outer));
         const Value& item : all.items()) {
      Scope scope(scopes_, &outer);
      Assign(target, item, scope);
      if (Compute(node.children[2], scope).is_true()) Push(kept, item);
    }
    const Value list = Value::List(std::move(kept));
    bool has_finished_a_turn = false;
    for (size_t i = 0; i < list.items().size(); ++i) {
      Scope scope(scopes_, &outer);
      scope.Set("loop", Value::Loop(list, i));
      Assign(target, list.items()[i], scope);
      const Flow flow = Execute(node.children[3], scope, out);
      if (flow == Flow::kLeaveLoop) break;
      has_finished_a_turn |= flow == Flow::kOn;
    }
    if (has_finished_a_turn) return Flow::kOn;
    Scope scope(scopes_, &outer);
    return Execute(node.children[4], scope, out);
  }

  static Value Look(std::string_view name, const Scope& scope) {
    if (const Value* value = scope.Find(name)) return *value;
    if (name == "namespace" || FindBuiltin(Globals(), name) != nullptr)
      return Value::Callable({.name = std::string(name)});
    return Value::Undefined(name);
  }

  Value Compute(const Node& node, Scope& scope) {
    const Level level(depth_, kMaxDepth);
    Spend(1);
    const auto child = [&](size_t index) { return Compute(node.children[index], scope); };
    if (node.kind == kConstant) return node.value;
    if (node.kind == kVariable) return Look(node.name, scope);
    if (node.kind == kList || node.kind == kTuple || node.kind == kDict)
      return Collect(node, scope);
    if (node.kind == kCapture) return Capture(node, scope);
    if (node.kind == kConditional) return child(child(0).is_true() ? 1 : 2);
    return Apply(node, child(0), scope);
  }

  // A node whose first child is always computed, and is `first`.
  Value Apply(const Node& node, Value first, Scope& scope) {
    const auto child = [&](size_t index) { return Compute(node.children[index], scope); };
    if (node.kind == kAttribute) return GetAttribute(first, node.value);
    if (node.kind == kItem) return GetItem(first, child(1));
    if (node.kind == kNot) return Value::Bool(!first.is_true());
    if (node.kind == kAnd || node.kind == kOr)
      return first.is_true() == (node.kind == kOr) ? first : child(1);
    if (node.kind == kArithmetic) return Calculate(node.name, first, child(1));
    if (node.kind == kComparison) {
      for (const Node& operand : std::span(node.children).subspan(1)) {
        Value next = Compute(operand.children[0], scope);
        if (!Compare(operand.name, first, next)) return Value::Bool(false);
        first = std::move(next);
      }
      return Value::Bool(true);
    }
    const Arguments rest = ArgumentsOf(node, scope);
    if (node.kind == kSlice)
      return GetSlice(first, rest.positional[0], rest.positional[1], rest.positional[2]);
    if (node.kind == kFilter) return ApplyFilter(node.name, first, rest);
    if (node.kind == kTest) return Value::Bool(ApplyTest(node.name, first, rest));
    return Call(first.function(), rest);
  }

  Value Collect(const Node& node, Scope& scope) {
    Items items;
    for (const Node& item : node.children) Push(items, Compute(item, scope));
    if (node.kind != kDict)
      return Value::List(std::move(items),
                         node.kind == kList ? Value::Kind::kList : Value::Kind::kTuple);
    Entries entries;
    for (size_t i = 0; i < items.size(); i += 2) SetEntry(entries, items[i], items[i + 1]);
    return Value::Dict(std::move(entries));
  }

  Value Capture(const Node& node, Scope& outer) {
    Scope scope(scopes_, &outer);
    // Else a recursion could hold an unfinished text at each level, for free.
    const Charge unfinished(2 * output_->size());
    Text text;
    const Text* const outer_output = std::exchange(output_, &text);
    Execute(node.children[0], scope, text);
    output_ = outer_output;
    return Value::String(std::move(text));
  }

  Arguments ArgumentsOf(const Node& call, Scope& scope) {
    Arguments arguments;
    for (const Node& argument : std::span(call.children).subspan(1)) {
      if (argument.kind == kNamed) {
        SetEntry(arguments.named, argument.value, Compute(argument.children[0], scope));
      } else {
        Push(arguments.positional, Compute(argument, scope));
      }
    }
    return arguments;
  }

  Value Call(const Function& function, const Arguments& arguments) {
    if (function.macro != nullptr) return CallMacro(function, arguments);
    if (!function.self.is_undefined()) return CallMethod(function, arguments);
    if (function.name != "namespace")
      return FindBuiltin(Globals(), function.name)->call({}, arguments);
    return Value::Namespace(namespaces_.emplace_back(EntriesOf(arguments)).entries);
  }

  Value CallMacro(const Function& function, const Arguments& arguments) {
    const Node& macro = *function.macro;
    Scope scope(scopes_, &scopes_.Find(function.scope));
    size_t index = 0;
    size_t used = 0;
    for (const Node& parameter : std::span(macro.children).subspan(1)) {
      const Value* given = index < arguments.positional.size()
                               ? &arguments.positional[index]
                               : FindEntry(arguments.named, parameter.value);
      ++index;
      used += given != nullptr ? 1 : 0;
      const std::string_view name = parameter.value.bytes();
      scope.Set(name, given != nullptr             ? *given
                      : parameter.children.empty() ? Value::Undefined(name)
                                                   : Compute(parameter.children[0], scope));
    }
    if (used != arguments.positional.size() + arguments.named.size())
      Fail({"the macro '", macro.name, "' is given an argument that it does not take"});
    const int line = line_;
    Value result = Compute(macro.children[0], scope);
    line_ = line;
    return result;
  }

  Scopes scopes_;
  std::deque<Namespace> namespaces_;
  const Text* output_ = nullptr;  // The text that is being written.
  int depth_ = 0;
  int line_ = 0;  // Of the statement that is running.
};

}  // namespace

Text Evaluate(const Node& body, const Entries& variables) {
  return Evaluator().Run(body, variables);
}

}  // namespace berth::jinja
