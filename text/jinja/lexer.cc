#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "text/jinja/budget.h"
#include "text/jinja/strings.h"

namespace berth::jinja {
namespace {

using Kind = Token::Kind;
constexpr size_t kNowhere = std::string_view::npos;

bool IsDigit(char byte) { return absl::ascii_isdigit(byte); }
bool IsInName(char byte) { return absl::ascii_isalnum(byte) || byte == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> Run() && {
    try {
      while (!rest_.empty()) ReadDataAndTag();
    } catch (Failure& failure) {
      failure.line = line_;
      throw;
    }
    Add(Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool TakeIf(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    Take(text.size());
    return true;
  }

  char Peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  void Add(Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  // The data up to the tag that is `size` bytes on, without the white space that the tag removes.
  void TakeData(size_t size) {
    const size_t begin = source_.size() - rest_.size();
    std::string_view data = Take(size);
    if (Peek(2) == '-') {
      data.remove_suffix(TrailingSpace(data));
    } else if (!rest_.empty() && Peek(1) != '{' && Peek(2) != '+') {
      const size_t line = data.rfind('\n') + 1;
      const bool starts_line = line > 0 || begin == 0 || source_[begin - 1] == '\n';
      if (starts_line && LeadingSpace(data.substr(line)) == data.size() - line)
        data = data.substr(0, line);
    }
    if (!data.empty()) Add(Kind::kData, data);
  }

  // Takes `end` with its sign, if that is next, and the white space that it removes.
  bool TakeEnd(std::string_view end) {
    const char sign = Peek() == '-' || (Peek() == '+' && end != "}}") ? Peek() : '\0';
    if (!rest_.substr(sign != '\0' ? 1 : 0).starts_with(end)) return false;
    Take(end.size() + (sign != '\0' ? 1 : 0));
    if (sign == '-') Take(LeadingSpace(rest_));
    if (sign == '\0' && end != "}}") TakeIf("\n");
    return true;
  }

  void ReadDataAndTag() {
    size_t at = 0;
    while ((at = rest_.find('{', at)) != kNowhere && Peek(at + 1) != '{' && Peek(at + 1) != '%' &&
           Peek(at + 1) != '#') {
      ++at;
    }
    TakeData(at);
    if (rest_.empty()) return;
    if (const size_t size = BareTagSize(rest_, "raw")) return ReadRaw(size);
    const char opener = Peek(1);
    Take(Peek(2) == '-' || Peek(2) == '+' ? 3 : 2);
    if (opener != '#') return ReadTag(opener == '{');
    while (!TakeEnd("#}")) {
      if (Take(1).empty()) Fail({"a comment has no end"});
    }
  }

  // If `text` starts with a block tag that has only `name`, its size before its end. Else 0.
  static size_t BareTagSize(std::string_view text, std::string_view name) {
    if (!text.starts_with("{%")) return 0;
    std::string_view rest = text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2);
    rest.remove_prefix(LeadingSpace(rest));
    if (!rest.starts_with(name)) return 0;
    rest.remove_prefix(name.size());
    rest.remove_prefix(LeadingSpace(rest));
    return rest.starts_with("%}") || rest.starts_with("-%}") ? text.size() - rest.size() : 0;
  }

  void ReadRaw(size_t tag_size) {
    Take(tag_size);
    if (!TakeIf("%}")) TakeEnd("%}");  // This one tag keeps the newline that follows it.
    for (size_t at = 0; (at = rest_.find("{%", at)) != kNowhere; ++at) {
      const size_t size = BareTagSize(rest_.substr(at), "endraw");
      if (size == 0) continue;
      TakeData(at);
      Take(size);
      TakeEnd("%}");
      return;
    }
    Fail({"a raw block has no end"});
  }

  void ReadTag(bool prints) {
    Add(prints ? Kind::kOpenPrint : Kind::kOpenBlock, "");
    for (int braces = 0;;) {
      Take(LeadingSpace(rest_));
      if (rest_.empty()) Fail({"a tag has no end"});
      if (braces == 0 && TakeEnd(prints ? "}}" : "%}")) return Add(Kind::kClose, "");
      if (Peek() == '"' || Peek() == '\'') {
        ReadString();
      } else if (IsDigit(Peek())) {
        ReadNumber();
      } else if (IsInName(Peek())) {
        Add(Kind::kName, Take(std::ranges::find_if_not(rest_, IsInName) - rest_.begin()));
      } else {
        braces += Peek() == '{' ? 1 : Peek() == '}' ? -1 : 0;
        ReadSymbol();
      }
    }
  }

  void ReadSymbol() {
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (TakeIf(pair)) return Add(Kind::kSymbol, pair);
    }
    if (std::string_view("+-*/%~<>=()[]{}.,:|").find(Peek()) == kNowhere)
      Fail({"it has the unexpected character '", rest_.substr(0, 1), "'"});
    Add(Kind::kSymbol, Take(1));
  }

  void ReadNumber() {
    const auto after_digits = [&](size_t at) {
      while (IsDigit(Peek(at)) || (Peek(at) == '_' && IsDigit(Peek(at + 1)))) ++at;
      return at;
    };
    const size_t whole = after_digits(0);
    size_t size = whole;
    // The 0 of items.0.1 is an index.
    if (tokens_.back().kind != Kind::kSymbol || tokens_.back().text != ".") {
      if (Peek(size) == '.' && IsDigit(Peek(size + 1))) size = after_digits(size + 1);
      const size_t exponent = size + (Peek(size + 1) == '-' || Peek(size + 1) == '+' ? 2 : 1);
      if (absl::ascii_tolower(Peek(size)) == 'e' && IsDigit(Peek(exponent)))
        size = after_digits(exponent);
    }
    Add(size == whole ? Kind::kInteger : Kind::kFloat,
        absl::StrReplaceAll(Take(size), {{"_", ""}}));
  }

  void ReadString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!TakeIf(quote)) {
      if (rest_.empty()) Fail({"a string has no end"});
      if (TakeIf("\\")) {
        text += TakeEscape();
      } else {
        text += Take(1);
      }
    }
    Add(Kind::kString, text);
  }

  // Python's escapes. A backslash that starts none stands for itself.
  std::string TakeEscape() {
    if (TakeIf("\n")) return "";
    if (const size_t index = std::string_view("\\'\"abfnrtv").find(Peek()); index != kNowhere) {
      Take(1);
      return {"\\'\"\a\b\f\n\r\t\v"[index]};
    }
    const bool is_octal = Peek() >= '0' && Peek() <= '7';
    const size_t size = is_octal ? 3 : TakeIf("x") ? 2 : TakeIf("u") ? 4 : TakeIf("U") ? 8 : 0;
    if (size == 0) return "\\";
    const std::string_view digits = rest_.substr(0, size);
    uint32_t code = 0;
    const size_t used =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16).ptr -
        digits.data();
    if ((!is_octal && used < size) || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
      Fail({"a string has an escape that is no character"});
    Take(used);
    return Utf8Of(code);
  }

  const std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source) {
  std::string plain = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain).Run();
}

}  // namespace berth::jinja
