#ifndef BERTH_TEXT_JINJA_LEXER_H_
#define BERTH_TEXT_JINJA_LEXER_H_

#include <string>
#include <string_view>
#include <vector>

namespace berth::jinja {

struct Token {
  enum class Kind {
    kData,       // Text outside tags.
    kOpenPrint,  // {{
    kOpenBlock,  // {%
    kClose,      // }} or %}
    kName,
    kString,  // Its text has no quotes or escapes.
    kInteger,
    kFloat,
    kSymbol,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Drops comments, and white space as Jinja does with trim_blocks and lstrip_blocks. The last token
// is kEnd. `source` must be UTF-8. Throws a Failure.
std::vector<Token> Tokenize(std::string_view source);

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_LEXER_H_
