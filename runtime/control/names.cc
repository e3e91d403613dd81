#include "runtime/control/names.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {

absl::Status CheckName(std::string_view kind, std::string_view name) {
  constexpr size_t kLongest = 128;
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (!name.empty() && name.size() <= kLongest && absl::ascii_isalnum(name[0]) &&
      std::ranges::all_of(name, is_allowed)) {
    return absl::OkStatus();
  }
  return Invalid(Quoted(name), " is not a valid ", kind, " name. A name has up to ", kLongest,
                 " letters, digits, '-', '_' and '.', and starts with a letter or digit.");
}

}  // namespace berth
