#include "text/grammar/json_numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>

namespace berth {
namespace {

using Rule = Grammar::Rule;
using Fixed = __int128;  // A number, in units of its last decimal place.

constexpr int kMaxDigits = 17;
constexpr double kLargestExact = 0x1p53 - 1;

Fixed PowerOfTen(int exponent) { return exponent == 0 ? 1 : 10 * PowerOfTen(exponent - 1); }

// Rounds down the shortest decimal that reads back as `number`. Reading keeps order, so no decimal
// up to the result reads as more than `number`.
Fixed RoundedDown(double number, int decimals) {
  std::array<char, 400> buffer{};
  const std::string_view text(
      buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), std::abs(number),
                                   std::chars_format::fixed)
                         .ptr);
  const size_t point = std::min(text.find('.'), text.size());
  const size_t end = point + 1 + decimals;
  Fixed size = 0;
  for (size_t at = 0; at < end; ++at) {
    if (at != point) size = 10 * size + (at < text.size() ? text[at] - '0' : 0);
  }
  return number >= 0 ? size : -size - (text.size() > end ? 1 : 0);
}

// Writes sizes from `low` to `high`, digit by digit.
class Digits {
 public:
  Digits(Grammar& grammar, int decimals)
      : grammar_(grammar), decimals_(decimals), digit_(grammar.ByteIn('0', '9')) {}

  Rule Between(Fixed low, Fixed high) {
    std::vector<Rule> lengths;
    for (int places = decimals_ + 1; places <= decimals_ + kMaxDigits; ++places) {
      // Only a lone zero may lead.
      const Fixed first = std::max(low, places == decimals_ + 1 ? 0 : PowerOfTen(places - 1));
      const Fixed last = std::min(high, PowerOfTen(places) - 1);
      if (first <= last) lengths.push_back(Rest(first, last, places));
    }
    return grammar_.Choice(lengths);
  }

 private:
  // The last `places` digits, with the point where it belongs. Final zeros may be left out.
  Rule Rest(Fixed low, Fixed high, int places) {
    if (places == 0) return grammar_.Literal("");
    const Fixed unit = PowerOfTen(places - 1);
    if (low == 0 && high == 10 * unit - 1) return Any(places);
    const auto option = [&](Fixed first, Fixed last, Fixed rest_low, Fixed rest_high) {
      return grammar_.Sequence(
          {grammar_.ByteIn(static_cast<uint8_t>('0' + first), static_cast<uint8_t>('0' + last)),
           Rest(rest_low, rest_high, places - 1)});
    };
    const Fixed first = low / unit;
    const Fixed last = high / unit;
    Rule rule = option(first, first, low % unit, first == last ? high % unit : unit - 1);
    if (first < last) rule = grammar_.Choice({rule, option(last, last, 0, high % unit)});
    if (first + 1 < last) grammar_.AddOption(rule, option(first + 1, last - 1, 0, unit - 1));
    if (places == decimals_) rule = grammar_.Sequence({grammar_.Literal("."), rule});
    // The first decimal's rule has its point, so a point is never last.
    return places <= decimals_ && low == 0 ? grammar_.Optional(rule) : rule;
  }

  Rule Any(int places) {
    if (places < decimals_) return grammar_.Repeat(digit_, 0, places);
    const Rule fraction =
        grammar_.Sequence({grammar_.Literal("."), grammar_.Repeat(digit_, 1, decimals_)});
    return grammar_.Sequence({grammar_.Repeat(digit_, places - decimals_, places - decimals_),
                              grammar_.Optional(fraction)});
  }

  Grammar& grammar_;
  const int decimals_;
  const Rule digit_;
};

Rule AnyNumber(Grammar& g, bool is_integer) {
  const Rule digit = g.ByteIn('0', '9');
  const Rule whole = g.Sequence(
      {g.Optional(g.Literal("-")),
       g.Choice({g.Literal("0"), g.Sequence({g.ByteIn('1', '9'), g.Repeat(digit, 0, 18)})})});
  if (is_integer) return whole;
  return g.Sequence(
      {whole, g.Optional(g.Sequence({g.Literal("."), g.Repeat(digit, 1, kMaxDigits)})),
       g.Optional(
           g.Sequence({g.ByteOf("eE"), g.Optional(g.ByteOf("+-")), g.Repeat(digit, 1, 2)}))});
}

}  // namespace

Grammar::Rule AddJsonNumber(Grammar& grammar, NumberRange range, bool is_integer) {
  if (range.lowest == NumberRange().lowest && range.highest == NumberRange().highest)
    return AnyNumber(grammar, is_integer);
  range = {std::max(range.lowest, -kLargestExact), std::min(range.highest, kLargestExact)};
  if (range.lowest > range.highest) return grammar.Choice();
  const int decimals = is_integer ? 0 : kMaxDigits;
  const Fixed low = -RoundedDown(-range.lowest, decimals);
  const Fixed high = RoundedDown(range.highest, decimals);
  Digits digits(grammar, decimals);
  return grammar.Choice(
      {digits.Between(low, high),
       grammar.Sequence({grammar.Literal("-"), digits.Between(std::max<Fixed>(-high, 1), -low)})});
}

}  // namespace berth
