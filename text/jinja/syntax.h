#ifndef BERTH_TEXT_JINJA_SYNTAX_H_
#define BERTH_TEXT_JINJA_SYNTAX_H_

#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace berth::jinja {

// A node of a parsed template. The comment on each kind lists its children.
struct Node {
  enum class Kind {
    // Expressions.
    kConstant,     // None. It is `value`.
    kVariable,     // None. It is called `name`.
    kList,         // The items.
    kTuple,        // The items.
    kDict,         // Each key, and then its value.
    kAttribute,    // The object. `value` is the attribute's name.
    kItem,         // The object and the key.
    kSlice,        // The object, start, stop and step.
    kNot,          // The operand.
    kAnd,          // Left and right.
    kOr,           // Left and right.
    kArithmetic,   // Left and right. `name` is the operator.
    kComparison,   // The first operand, and then a kOperand for each further one.
    kOperand,      // The operand. `name` is the operator before it.
    kConditional,  // The condition, the value if it is true, and the value otherwise.
    kCall,         // The function, and then the arguments.
    kFilter,       // The subject, and then the arguments. It is called `name`.
    kTest,         // Likewise.
    kNamed,        // An argument, or a parameter's default if it has one. `value` is its name.
    kCapture,      // A body, whose output is the value.

    // Statements. An expression in a body prints its value.
    kBody,   // The statements.
    kIf,     // Each condition and then its body. The last body may have no condition.
    kFor,    // The target, the items, the condition for an item, the body, and the else body.
    kSet,    // The target and the value.
    kMacro,  // The body, and then a kNamed for each parameter. It is called `name`.
    kBreak,
    kContinue,
  };

  // Throws a Failure if the tree would be too tall to evaluate.
  void Add(Node child);

  Kind kind;
  int line = 0;
  int height = 1;
  std::string name;
  Value value;
  std::vector<Node> children;
};

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_SYNTAX_H_
