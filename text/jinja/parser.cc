#include "text/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "text/jinja/budget.h"
#include "text/jinja/expression_parser.h"

namespace berth::jinja {
namespace {

using enum Node::Kind;

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(Tokenize(source)) {}

  Node Run() {
    try {
      Node body = Body({});
      if (in_.Peek().kind != Token::Kind::kEnd) in_.FailForLackOf("nothing more");
      return body;
    } catch (Failure& failure) {
      failure.line = in_.Peek().line;
      throw;
    }
  }

 private:
  void Close() { in_.Take(Token::Kind::kClose, "the end of the tag"); }
  std::string Name() { return in_.Take(Token::Kind::kName, "a name"); }
  Node Expressions() { return in_.Sequence(&ExpressionParser::Expression); }

  // Up to the name of a tag that is one of `ends`, or to the end of the source.
  Node Body(std::initializer_list<std::string_view> ends) {
    const Level level(depth_, kMaxNesting);
    Node body = in_.Make(kBody);
    while (in_.Peek().kind != Token::Kind::kEnd) {
      const Token::Kind kind = in_.Peek().kind;
      const std::string& text = in_.Take(kind, "");
      if (kind == Token::Kind::kData) {
        body.Add(in_.Constant(Value::String(text)));
        continue;
      }
      if (kind == Token::Kind::kOpenBlock &&
          std::ranges::any_of(ends, [&](std::string_view end) { return in_.Sees(end); })) {
        break;
      }
      body.Add(kind == Token::Kind::kOpenPrint ? Expressions() : Statement());
      Close();
    }
    return body;
  }

  // The rest of a tag, and the body that follows it.
  Node Block(std::initializer_list<std::string_view> ends) {
    in_.TakeIf(":");
    Close();
    return Body(ends);
  }

  // A block whose output is a value. No `break` can leave it.
  Node Capture(std::string_view end) {
    const int loops = std::exchange(loops_, 0);
    Node capture = in_.Make(kCapture, Block({end}));
    loops_ = loops;
    in_.Expect(end);
    return capture;
  }

  Node Statement() {
    const std::string name = Name();
    if (name == "if") return If();
    if (name == "for") return For();
    if (name == "set") return Set();
    if (name == "macro") return Macro();
    if (name == "filter") return FilteredCapture(in_.Filter(in_.Constant({})), "endfilter");
    // With this tag, transformers marks an assistant's tokens for training.
    if (name == "generation") return Capture("endgeneration");
    if (name == "break" || name == "continue") {
      if (loops_ == 0) Fail({"it has '", name, "' outside a loop"});
      return in_.Make(name == "break" ? kBreak : kContinue);
    }
    if (name.starts_with("end") || name.starts_with("el")) Fail({"it has a stray '", name, "'"});
    Fail({"Berth does not implement the tag '", name, "'"});
  }

  Node If() {
    Node node = in_.Make(kIf);
    do {
      node.Add(in_.Sequence(&ExpressionParser::Or));
      node.Add(Block({"elif", "else", "endif"}));
    } while (in_.TakeIf("elif"));
    if (in_.TakeIf("else")) node.Add(Block({"endif"}));
    in_.Expect("endif");
    return node;
  }

  static void CheckTarget(const Node& target) {
    if (target.kind != kVariable && target.kind != kTuple) Fail({"it assigns to a value"});
    std::ranges::for_each(target.children, CheckTarget);
  }

  Node Target() {
    Node target = in_.Sequence(&ExpressionParser::Primary);
    CheckTarget(target);
    return target;
  }

  Node For() {
    Node node = in_.Make(kFor, Target());
    in_.Expect("in");
    node.Add(in_.Sequence(&ExpressionParser::Or));
    node.Add(in_.TakeIf("if") ? in_.Expression() : in_.Constant(Value::Bool(true)));
    if (in_.Sees("recursive")) Fail({"Berth does not implement recursive loops"});
    ++loops_;
    node.Add(Block({"else", "endfor"}));
    --loops_;
    node.Add(in_.TakeIf("else") ? Block({"endfor"}) : in_.Make(kBody));
    in_.Expect("endfor");
    return node;
  }

  Node Set() {
    Node target = Target();
    if (target.kind == kVariable && in_.TakeIf(".")) {
      target = in_.Make(kAttribute, std::move(target));
      target.value = Value::String(Name());
    }
    Node value = in_.TakeIf("=") ? Expressions() : FilteredCapture(in_.Constant({}), "endset");
    return in_.Make(kSet, std::move(target), std::move(value));
  }

  // The filters come before the block that is their subject, so a constant holds its place.
  Node FilteredCapture(Node filters, std::string_view end) {
    while (in_.TakeIf("|")) filters = in_.Filter(std::move(filters));
    return WithSubject(std::move(filters), Capture(end));
  }

  static Node WithSubject(Node filters, Node subject) {
    if (filters.kind != kFilter) return subject;
    std::vector<Node> children = std::exchange(filters.children, {});
    children[0] = WithSubject(std::move(children[0]), std::move(subject));
    for (Node& child : children) filters.Add(std::move(child));
    return filters;
  }

  Node Macro() {
    Node macro = in_.Make(kMacro);
    macro.name = Name();
    std::vector<Node> parameters;
    for (in_.Expect("("); !in_.TakeIf(")");) {
      Node& parameter = parameters.emplace_back(in_.Make(kNamed));
      parameter.value = Value::String(Name());
      if (in_.TakeIf("=")) parameter.Add(in_.Expression());
      if (!in_.Sees(")")) in_.Expect(",");
    }
    macro.Add(Capture("endmacro"));
    for (Node& parameter : parameters) macro.Add(std::move(parameter));
    return macro;
  }

  ExpressionParser in_;
  int depth_ = 0;
  int loops_ = 0;  // Around the current statement.
};

}  // namespace

Node ParseTemplate(std::string_view source) { return Parser(source).Run(); }

}  // namespace berth::jinja
