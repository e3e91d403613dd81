#include "driver_shim/driver_spec.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {

absl::StatusOr<DriverSpec> DriverSpec::Parse(std::string_view text) {
  const auto refuse = [&](const auto&... why) {
    return Invalid("the driver spec ", Quoted(text), " ", why...);
  };
  if (text.size() > kMaxLength) return refuse("is longer than ", kMaxLength, " bytes");
  if (Printable(text) != text) return refuse("holds a control character");
  const size_t colon = std::min(text.find(':'), text.size());
  DriverSpec spec = {.plugin = std::string(text.substr(0, colon))};
  if (spec.plugin.empty()) return refuse("names no driver");

  const std::string_view options = text.substr(std::min(colon + 1, text.size()));
  for (const std::string_view option : absl::StrSplit(options, ',', absl::SkipWhitespace())) {
    const size_t equals = option.find('=');
    if (equals == std::string_view::npos) return refuse("has ", Quoted(option), ", not KEY=VALUE");
    const std::string_view key = absl::StripAsciiWhitespace(option.substr(0, equals));
    if (!spec.options.emplace(key, absl::StripAsciiWhitespace(option.substr(equals + 1))).second) {
      return refuse("sets ", Quoted(key), " twice");
    }
  }
  if (const auto name = spec.options.extract("name")) {
    spec.name = name.mapped();
    if (spec.name.empty() || spec.name.size() > 31 ||
        !std::ranges::all_of(spec.name, [](char c) { return absl::ascii_islower(c); })) {
      return refuse("needs a name of 1 to 31 lower-case letters");
    }
  }
  if (const auto isolate = spec.options.extract("isolate")) {
    if (!absl::SimpleAtob(isolate.mapped(), &spec.isolate.emplace())) {
      return refuse("needs isolate=true or isolate=false");
    }
  }
  return spec;
}

bool DriverSpec::is_path() const {
  return plugin.find('/') != std::string::npos || plugin.ends_with(".so");
}

}  // namespace berth
