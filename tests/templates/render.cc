// Renders templates for survey.py. Each line of input is {"template", "variables"}, and each line
// of output is {"text"} or {"error"}.

#include <iostream>
#include <string>

#include "base/status.h"
#include "text/jinja/template.h"

namespace berth {
namespace {

absl::StatusOr<jinja::Text> Render(const std::string& line) {
  BERTH_ASSIGN_OR_RETURN(const JsonValue job, JsonValue::Parse(line, "the input"));
  const auto* source = job["template"].As<std::string>();
  const auto* variables = job["variables"].As<JsonValue::Object>();
  if (source == nullptr || variables == nullptr) return Invalid("the input is incomplete");
  BERTH_ASSIGN_OR_RETURN(const jinja::Template parsed, jinja::Template::Parse(*source));
  return parsed.Render(*variables, [](const JsonValue&) { return jinja::Origin::kRequest; });
}

}  // namespace
}  // namespace berth

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const auto text = berth::Render(line);
    std::cout << (text.ok() ? R"({"text": )" : R"({"error": )")
              << berth::JsonString(text.ok() ? text->bytes() : text.status().message()) << "}\n";
  }
}
