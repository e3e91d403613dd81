#include "text/grammar/json_strings.h"

#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

using Rule = Grammar::Rule;

struct CharacterClass {
  void Add(char first, char last) {
    for (int code = static_cast<uint8_t>(first); code <= static_cast<uint8_t>(last); ++code)
      ascii.set(code);
  }

  std::bitset<128> ascii;
  bool has_all_others = false;
};

// The well-formed sequences of two bytes and more.
Rule BeyondAscii(Grammar& g) {
  const Rule tail = g.ByteIn(0x80, 0xBF);
  const auto lead = [&](uint8_t first, uint8_t last, Rule second, uint32_t more) {
    return g.Sequence({g.ByteIn(first, last), second, g.Repeat(tail, more, more)});
  };
  return g.Choice({lead(0xC2, 0xDF, tail, 0), lead(0xE0, 0xE0, g.ByteIn(0xA0, 0xBF), 1),
                   lead(0xE1, 0xEC, tail, 1), lead(0xED, 0xED, g.ByteIn(0x80, 0x9F), 1),
                   lead(0xEE, 0xEF, tail, 1), lead(0xF0, 0xF0, g.ByteIn(0x90, 0xBF), 2),
                   lead(0xF1, 0xF3, tail, 2), lead(0xF4, 0xF4, g.ByteIn(0x80, 0x8F), 2)});
}

Rule AddClass(Grammar& g, const CharacterClass& members) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  Grammar::ByteSet plain;
  for (size_t code = ' '; code < 128; ++code) plain[code] = members.ascii[code];
  std::string letters;
  for (size_t i = 0; i < kEscaped.size(); ++i) {
    plain[kEscaped[i]] = false;
    if (members.ascii[kEscaped[i]]) letters += kLetters[i];
  }
  if (letters.empty() && !members.has_all_others) return g.Byte(plain);
  const Rule rule = g.Choice({g.Byte(plain), g.Sequence({g.Literal("\\"), g.ByteOf(letters)})});
  if (members.has_all_others) g.AddOption(rule, BeyondAscii(g));
  return rule;
}

class PatternReader {
 public:
  PatternReader(Grammar& grammar, std::string_view pattern) : grammar_(grammar), rest_(pattern) {}

  absl::StatusOr<Rule> Read() {
    const Rule rule = Alternatives(0);
    if (!rest_.empty()) Refuse();
    BERTH_RETURN_IF_ERROR(status_);
    return rule;
  }

 private:
  static constexpr int kMaxDepth = 32;

  bool Take(std::string_view text) { return absl::ConsumePrefix(&rest_, text); }
  bool Sees(std::string_view bytes) const {
    return !rest_.empty() && bytes.find(rest_[0]) != std::string_view::npos;
  }

  // Drops the rest, so that every loop ends.
  void Refuse() {
    status_.Update(Unimplemented("Berth cannot enforce it from ",
                                 rest_.empty() ? "its end" : Quoted(rest_.substr(0, 12)), " on"));
    rest_ = {};
  }

  Rule Alternatives(int depth) {
    if (depth > kMaxDepth) Refuse();
    const Rule choice = grammar_.Choice();
    do {
      std::vector<Rule> parts;
      if (depth == 0 && !Take("^")) parts.push_back(Anything());
      while (!rest_.empty() && !Sees("|)$")) parts.push_back(Repeated(Atom(depth)));
      if (depth == 0 && !Take("$")) parts.push_back(Anything());
      grammar_.AddOption(choice, grammar_.Sequence(parts));
    } while (Take("|"));
    return choice;
  }

  Rule Anything() {
    if (!anything_) anything_ = grammar_.Repeat(AddJsonCharacter(grammar_));
    return *anything_;
  }

  std::optional<uint32_t> Count() {
    uint32_t count = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), count);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - rest_.data());
    return count;
  }

  Rule Repeated(Rule atom) {
    if (!Sees("*+?{")) return atom;
    uint32_t least = Sees("+") ? 1 : 0;
    uint32_t most = Sees("?") ? 1 : Grammar::kUnbounded;
    if (Take("{")) {
      const std::optional<uint32_t> first = Count();
      least = first.value_or(0);
      most = Take(",") ? Count().value_or(Grammar::kUnbounded) : least;
      if (!first || !Take("}")) Refuse();
    } else {
      rest_.remove_prefix(1);
    }
    Take("?");  // A lazy repeat matches the same strings.
    return grammar_.Repeat(atom, least, most);
  }

  Rule Atom(int depth) {
    if (Take("(?:") || Take("(")) {
      const Rule group = Alternatives(depth + 1);
      if (!Take(")")) Refuse();
      return group;
    }
    if (const size_t length = FirstCharacter(rest_).length; length > 1) {
      const Rule literal = grammar_.Literal(rest_.substr(0, length));
      rest_.remove_prefix(length);
      return literal;
    }
    CharacterClass members;
    if (Take("[")) {
      members = Bracketed();
    } else if (Take(".")) {
      members = {std::bitset<128>().set().reset('\n').reset('\r'), true};
    } else if (Sees("^*+?{")) {
      Refuse();
    } else if (!TakeShorthand(members)) {
      members.ascii.set(static_cast<uint8_t>(Character()));
    }
    return AddClass(grammar_, members);
  }

  CharacterClass Bracketed() {
    const bool is_negated = Take("^");
    CharacterClass members;
    bool has_shorthand = false;
    if (Sees("]")) Refuse();  // Python and JavaScript read that differently.
    while (status_.ok() && !Take("]")) {
      if (TakeShorthand(members)) {
        has_shorthand = true;
        continue;
      }
      const char first = Character();
      members.Add(first, !rest_.starts_with("-]") && Take("-") ? Character() : first);
    }
    return is_negated ? CharacterClass{~members.ascii, !has_shorthand} : members;
  }

  bool TakeShorthand(CharacterClass& members) {
    if (rest_.size() < 2 || rest_[0] != '\\') return false;
    const char letter = absl::ascii_tolower(rest_[1]);
    if (letter != 'd' && letter != 'w' && letter != 's') return false;
    for (int code = 0; code < 128; ++code) {
      const bool is_in = letter == 'd'   ? absl::ascii_isdigit(code)
                         : letter == 's' ? absl::ascii_isspace(code)
                                         : absl::ascii_isalnum(code) || code == '_';
      if (is_in == (letter == rest_[1])) members.ascii.set(code);
    }
    rest_.remove_prefix(2);
    return true;
  }

  // One of ASCII.
  char Character() {
    for (const std::string_view pair : {"\\n\n", "\\r\r", "\\t\t", "\\f\f"}) {
      if (Take(pair.substr(0, 2))) return pair[2];
    }
    const size_t at = Sees("\\") ? 1 : 0;
    if (at >= rest_.size() || !absl::ascii_isascii(rest_[at]) ||
        (at == 1 && absl::ascii_isalnum(rest_[at]))) {
      Refuse();
      return ' ';
    }
    const char character = rest_[at];
    rest_.remove_prefix(at + 1);
    return character;
  }

  Grammar& grammar_;
  std::string_view rest_;
  std::optional<Rule> anything_;
  absl::Status status_;
};

}  // namespace

Grammar::Rule AddJsonCharacter(Grammar& g) {
  const Rule hex = g.ByteOf("0123456789abcdefABCDEF");
  const Rule d = g.ByteOf("dD");
  const auto unit = [&](Rule first, Rule second) {
    return g.Sequence({g.Literal("\\u"), first, second, hex, hex});
  };
  // A surrogate comes only as half of a pair.
  return g.Choice({AddClass(g, {std::bitset<128>().set(), true}), g.Literal("\\/"),
                   unit(g.ByteOf("0123456789abcefABCEF"), hex), unit(d, g.ByteIn('0', '7')),
                   g.Sequence({unit(d, g.ByteOf("89abAB")), unit(d, g.ByteOf("cdefCDEF"))})});
}

absl::StatusOr<Grammar::Rule> AddJsonPattern(Grammar& grammar, std::string_view pattern) {
  constexpr size_t kLongest = 2000;
  if (pattern.size() > kLongest) return Invalid("it has more than ", kLongest, " bytes");
  return PatternReader(grammar, pattern).Read();
}

std::optional<std::string> PatternOfFormat(std::string_view format) {
  constexpr std::string_view kDate =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
      R"(|(0[13578]|1[02])-31))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  constexpr std::string_view kTime =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  constexpr std::string_view kOctet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  if (format == "date") return absl::StrCat("^", kDate, "$");
  if (format == "time") return absl::StrCat("^", kTime, "$");
  if (format == "date-time") return absl::StrCat("^", kDate, "T", kTime, "$");
  if (format == "ipv4") return absl::StrCat("^", kOctet, R"((\.)", kOctet, "){3}$");
  if (format == "uuid") return R"(^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$)";
  if (format == "email") {
    return R"(^[\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@([a-z\d]{1,20}(-[a-z\d]{1,20})?\.){1,4}[a-z]{2,12}$)";
  }
  return std::nullopt;
}

}  // namespace berth
