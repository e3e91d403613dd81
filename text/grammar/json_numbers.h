#ifndef BERTH_TEXT_GRAMMAR_JSON_NUMBERS_H_
#define BERTH_TEXT_GRAMMAR_JSON_NUMBERS_H_

#include <limits>

#include "text/grammar/grammar.h"

namespace berth {

// Both ends are included.
struct NumberRange {
  double lowest = -std::numeric_limits<double>::infinity();
  double highest = std::numeric_limits<double>::infinity();
};

// JSON numbers that a reader's double puts in `range`. If either end is finite, they have no
// exponent, up to 17 decimals, and a size below 2^53.
Grammar::Rule AddJsonNumber(Grammar& grammar, NumberRange range, bool is_integer);

}  // namespace berth

#endif  // BERTH_TEXT_GRAMMAR_JSON_NUMBERS_H_
