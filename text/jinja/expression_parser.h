#ifndef BERTH_TEXT_JINJA_EXPRESSION_PARSER_H_
#define BERTH_TEXT_JINJA_EXPRESSION_PARSER_H_

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace berth::jinja {

// Reads tokens in order, and parses expressions with Jinja's precedence. A call throws a Failure
// if the tokens do not fit.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // Beyond the last token, the last token.
  const Token& Peek(size_t ahead = 0) const;
  // `word` is a name or a symbol.
  bool Sees(std::string_view word, size_t ahead = 0) const;
  bool TakeIf(std::string_view word);
  void Expect(std::string_view word);
  const std::string& Take(Token::Kind kind, std::string_view wanted);
  [[noreturn]] void FailForLackOf(std::string_view wanted) const;

  // A node on the current line.
  template <typename... Children>
  Node Make(Node::Kind kind, Children... children) const {
    Node node = {.kind = kind, .line = Peek().line};
    (node.Add(std::move(children)), ...);
    return node;
  }
  Node Constant(Value value) const;

  Node Expression();
  Node Or();  // An expression that ends before an `if`.
  Node Primary();
  // One item, or a tuple of several with commas and no brackets.
  Node Sequence(Node (ExpressionParser::*item)());
  // After a |.
  Node Filter(Node subject);

 private:
  Node And();
  Node Not();
  Node Comparison();
  Node Arithmetic(size_t precedence);
  Node Signed();
  Node Filtered(Node subject);
  Node Test(Node subject);
  Node Postfix(Node object);
  Node Subscript(Node object);
  Node Literal();
  Node Collection(Node::Kind kind, std::string_view close);
  // After an opening parenthesis.
  void AddArguments(Node& call);

  const std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_EXPRESSION_PARSER_H_
