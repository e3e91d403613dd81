#ifndef BERTH_TEXT_JINJA_EVALUATOR_H_
#define BERTH_TEXT_JINJA_EVALUATOR_H_

#include "text/jinja/syntax.h"

namespace berth::jinja {

// The output of a parsed template. The keys of `variables` are strings. Throws a Failure.
Text Evaluate(const Node& body, const Entries& variables);

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_EVALUATOR_H_
