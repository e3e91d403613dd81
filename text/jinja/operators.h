// Python's operators. Each throws a Failure where Python raises an error, and where an integer
// would need more than 64 bits.

#ifndef BERTH_TEXT_JINJA_OPERATORS_H_
#define BERTH_TEXT_JINJA_OPERATORS_H_

#include <string_view>

#include "text/jinja/value.h"

namespace berth::jinja {

bool IsEqual(const Value& left, const Value& right);
bool IsLess(const Value& left, const Value& right);

// `symbol` is one of == != < <= > >= "in" and "not in".
bool Compare(std::string_view symbol, const Value& left, const Value& right);

// `symbol` is one of + - * / // % ** and ~.
Value Calculate(std::string_view symbol, const Value& left, const Value& right);

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_OPERATORS_H_
