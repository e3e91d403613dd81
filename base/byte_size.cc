#include "base/byte_size.h"

#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/status.h"

namespace berth {

std::string FormatBytes(uint64_t bytes) {
  if (bytes < kKiB) return absl::StrCat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= kKiB;
  return absl::StrFormat("%.1f %s", value, kUnits[unit]);
}

absl::StatusOr<uint64_t> ParseBytes(std::string_view text) {
  const absl::Status malformed = Invalid("expected a size such as 512MiB or 4GiB");
  const size_t number_end = std::min(text.find_first_not_of("0123456789."), text.size());
  double value = 0;
  if (!absl::SimpleAtod(text.substr(0, number_end), &value)) return malformed;

  const std::string unit =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(number_end)));
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string suffix = unit.substr(1);
    const bool binary = suffix.empty() || suffix == "i" || suffix == "ib";
    if (power == std::string_view::npos || (!binary && suffix != "b")) return malformed;
    value *= std::pow(binary ? 1024 : 1000, power + 1);
  }
  if (value >= 0x1p63) return Invalid("the size is too large");
  return static_cast<uint64_t>(value);
}

}  // namespace berth
