#ifndef BERTH_TEXT_JINJA_PARSER_H_
#define BERTH_TEXT_JINJA_PARSER_H_

#include <string_view>

#include "text/jinja/syntax.h"

namespace berth::jinja {

// The template as a kBody. `source` must be UTF-8. Throws a Failure.
Node ParseTemplate(std::string_view source);

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_PARSER_H_
