// The subset of Jinja that chat templates use, set up as transformers sets it up: an immutable
// sandbox with trim_blocks, lstrip_blocks, loop controls, and Python's values and methods.
//
// A template is untrusted. budget.h has the limits on its size, steps, depth, memory and output.
// Whatever is not implemented is an error that names it.

#ifndef BERTH_TEXT_JINJA_TEMPLATE_H_
#define BERTH_TEXT_JINJA_TEMPLATE_H_

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "text/jinja/text.h"
#include "text/json_value.h"

namespace berth::jinja {

struct Node;

// Says who wrote a string among the variables, given the string's own JsonValue.
using OriginRule = std::function<Origin(const JsonValue& string)>;

// A parsed template. Copies share it. Thread-safe.
class Template {
 public:
  // An error's message begins with the line, as does one of Render().
  static absl::StatusOr<Template> Parse(std::string_view source);

  // Each member of `variables` is a variable. Their strings must be UTF-8. The keys inside them
  // count as the request's. If the template calls raise_exception(), the error is kAborted, and
  // has just the template's own message.
  absl::StatusOr<Text> Render(const JsonValue::Object& variables,
                              const OriginRule& origin_of) const;

 private:
  explicit Template(std::shared_ptr<const Node> body) : body_(std::move(body)) {}

  std::shared_ptr<const Node> body_;
};

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_TEMPLATE_H_
