#ifndef BERTH_BASE_NARROW_H_
#define BERTH_BASE_NARROW_H_

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/status.h"

namespace berth {

// Converts packed values, at any alignment. An integer that does not fit is refused.
template <typename From, typename To>
absl::StatusOr<std::string> Narrow(std::string_view data) {
  std::string result(data.size() / sizeof(From) * sizeof(To), '\0');
  for (size_t i = 0; i < data.size() / sizeof(From); ++i) {
    From wide;
    std::memcpy(&wide, &data[i * sizeof(From)], sizeof(From));
    if constexpr (std::is_integral_v<From>) {
      if (!std::in_range<To>(wide))
        return Invalid("it holds ", +wide, ", which does not fit ", 8 * sizeof(To), " bits");
    }
    const auto narrow = static_cast<To>(+wide);
    std::memcpy(&result[i * sizeof(To)], &narrow, sizeof(To));
  }
  return result;
}

}  // namespace berth

#endif  // BERTH_BASE_NARROW_H_
