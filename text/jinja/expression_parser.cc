#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "text/jinja/budget.h"

namespace berth::jinja {
namespace {

using enum Node::Kind;

// From the loosest to the tightest.
constexpr std::array<std::array<std::string_view, 4>, 4> kOperators = {
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

}  // namespace

void Node::Add(Node child) {
  height = std::max(height, child.height + 1);
  if (height > kMaxDepth) Fail({"it nests more than ", std::to_string(kMaxDepth), " levels deep"});
  children.push_back(std::move(child));
}

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

bool ExpressionParser::Sees(std::string_view word, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
         token.text == word;
}

bool ExpressionParser::TakeIf(std::string_view word) {
  if (!Sees(word)) return false;
  ++next_;
  return true;
}

void ExpressionParser::Expect(std::string_view word) {
  if (!TakeIf(word)) FailForLackOf("'" + std::string(word) + "'");
}

const std::string& ExpressionParser::Take(Token::Kind kind, std::string_view wanted) {
  if (Peek().kind != kind) FailForLackOf(wanted);
  return tokens_[next_++].text;
}

void ExpressionParser::FailForLackOf(std::string_view wanted) const {
  if (Peek().kind == Token::Kind::kEnd) Fail({"it ends where it needs ", wanted});
  if (Peek().kind == Token::Kind::kClose) Fail({"a tag ends where it needs ", wanted});
  Fail({"it has '", Peek().text, "' where it needs ", wanted});
}

Node ExpressionParser::Constant(Value value) const {
  Node node = Make(kConstant);
  node.value = std::move(value);
  return node;
}

Node ExpressionParser::Sequence(Node (ExpressionParser::*item)()) {
  Node first = (this->*item)();
  if (!Sees(",")) return first;
  Node tuple = Make(kTuple, std::move(first));
  while (TakeIf(",") && Peek().kind != Token::Kind::kClose && !Sees(")") && !Sees("in"))
    tuple.Add((this->*item)());
  return tuple;
}

Node ExpressionParser::Expression() {
  const Level level(depth_, kMaxNesting);
  Node node = Or();
  while (TakeIf("if")) {
    Node condition = Or();
    Node otherwise = TakeIf("else") ? Expression() : Constant({});
    node = Make(kConditional, std::move(condition), std::move(node), std::move(otherwise));
  }
  return node;
}

Node ExpressionParser::Or() {
  Node node = And();
  while (TakeIf("or")) node = Make(kOr, std::move(node), And());
  return node;
}

Node ExpressionParser::And() {
  Node node = Not();
  while (TakeIf("and")) node = Make(kAnd, std::move(node), Not());
  return node;
}

Node ExpressionParser::Not() {
  if (!TakeIf("not")) return Comparison();
  const Level level(depth_, kMaxNesting);
  return Make(kNot, Not());
}

Node ExpressionParser::Comparison() {
  constexpr std::array kSymbols = {"==", "!=", "<", "<=", ">", ">=", "in"};
  Node chain = Make(kComparison, Arithmetic(0));
  while (true) {
    const bool is_negated = Sees("not") && Sees("in", 1) && TakeIf("not");
    const auto* symbol = std::ranges::find_if(kSymbols, [&](auto word) { return TakeIf(word); });
    if (symbol == kSymbols.end()) break;
    Node operand = Make(kOperand, Arithmetic(0));
    operand.name = is_negated ? "not in" : *symbol;
    chain.Add(std::move(operand));
  }
  return std::move(chain.children.size() > 1 ? chain : chain.children[0]);
}

Node ExpressionParser::Arithmetic(size_t precedence) {
  if (precedence == kOperators.size()) return Filtered(Signed());
  Node node = Arithmetic(precedence + 1);
  const auto& symbols = kOperators[precedence];
  while (true) {
    const auto* symbol = std::ranges::find_if(symbols, [&](auto word) { return TakeIf(word); });
    if (symbol == symbols.end()) return node;
    node = Make(kArithmetic, std::move(node), Arithmetic(precedence + 1));
    node.name = *symbol;
  }
}

Node ExpressionParser::Signed() {
  const bool is_negative = TakeIf("-");
  if (!is_negative && !TakeIf("+")) return Postfix(Primary());
  const Level level(depth_, kMaxNesting);
  Node node = Make(kArithmetic, Constant(Value::Integer(0)), Signed());
  node.name = is_negative ? "-" : "+";
  return node;
}

Node ExpressionParser::Filtered(Node subject) {
  while (true) {
    if (TakeIf("|")) {
      subject = Filter(std::move(subject));
    } else if (TakeIf("is")) {
      subject = TakeIf("not") ? Make(kNot, Test(std::move(subject))) : Test(std::move(subject));
    } else {
      return subject;
    }
  }
}

Node ExpressionParser::Filter(Node subject) {
  Node node = Make(kFilter, std::move(subject));
  node.name = Take(Token::Kind::kName, "a filter");
  if (TakeIf("(")) AddArguments(node);
  return node;
}

Node ExpressionParser::Test(Node subject) {
  Node node = Make(kTest, std::move(subject));
  node.name = Take(Token::Kind::kName, "a test");
  const bool sees_operand =
      (Peek().kind >= Token::Kind::kName && Peek().kind <= Token::Kind::kFloat) || Sees("[") ||
      Sees("{");
  if (TakeIf("(")) {
    AddArguments(node);
  } else if (sees_operand && !Sees("else") && !Sees("or") && !Sees("and")) {
    node.Add(Postfix(Primary()));
  }
  return node;
}

void ExpressionParser::AddArguments(Node& call) {
  while (!TakeIf(")")) {
    if (Sees("=", 1)) {
      Node named = Make(kNamed);
      named.value = Value::String(Take(Token::Kind::kName, "a name"));
      Expect("=");
      named.Add(Expression());
      call.Add(std::move(named));
    } else {
      call.Add(Expression());
    }
    if (!Sees(")")) Expect(",");
  }
}

Node ExpressionParser::Postfix(Node object) {
  while (true) {
    if (TakeIf("(")) {
      object = Make(kCall, std::move(object));
      AddArguments(object);
    } else if (TakeIf("[")) {
      object = Subscript(std::move(object));
      Expect("]");
    } else if (!TakeIf(".")) {
      return object;
    } else if (Peek().kind == Token::Kind::kInteger) {
      object = Make(kItem, std::move(object), Literal());
    } else {
      object = Make(kAttribute, std::move(object));
      object.value = Value::String(Take(Token::Kind::kName, "an attribute"));
    }
  }
}

Node ExpressionParser::Subscript(Node object) {
  const auto bound = [&] {
    return Sees(":") || Sees("]") ? Constant(Value::None()) : Expression();
  };
  Node first = bound();
  if (!TakeIf(":")) return Make(kItem, std::move(object), std::move(first));
  Node slice = Make(kSlice, std::move(object), std::move(first), bound());
  slice.Add(TakeIf(":") ? bound() : Constant(Value::None()));
  return slice;
}

Node ExpressionParser::Primary() {
  if (TakeIf("[")) return Collection(kList, "]");
  if (TakeIf("{")) return Collection(kDict, "}");
  if (TakeIf("(")) {
    Node node = Sees(")") ? Make(kTuple) : Sequence(&ExpressionParser::Expression);
    Expect(")");
    return node;
  }
  if (TakeIf("true") || TakeIf("True")) return Constant(Value::Bool(true));
  if (TakeIf("false") || TakeIf("False")) return Constant(Value::Bool(false));
  if (TakeIf("none") || TakeIf("None")) return Constant(Value::None());
  if (Peek().kind != Token::Kind::kName) return Literal();
  Node variable = Make(kVariable);
  variable.name = tokens_[next_++].text;
  return variable;
}

Node ExpressionParser::Literal() {
  if (Peek().kind == Token::Kind::kString) {
    Text text;
    while (Peek().kind == Token::Kind::kString) text.Append(tokens_[next_++].text);
    return Constant(Value::String(std::move(text)));
  }
  if (double number = 0;
      Peek().kind == Token::Kind::kFloat && absl::SimpleAtod(Peek().text, &number)) {
    ++next_;
    return Constant(Value::Float(number));
  }
  int64_t integer = 0;
  if (!absl::SimpleAtoi(Take(Token::Kind::kInteger, "a value"), &integer))
    Fail({"an integer needs more than 64 bits"});
  return Constant(Value::Integer(integer));
}

Node ExpressionParser::Collection(Node::Kind kind, std::string_view close) {
  Node node = Make(kind);
  while (!TakeIf(close)) {
    node.Add(Expression());
    if (kind == kDict) {
      Expect(":");
      node.Add(Expression());
    }
    if (!Sees(close)) Expect(",");
  }
  return node;
}

}  // namespace berth::jinja
