// The release that `berth --version` and the drivers report.

#ifndef BERTH_BASE_VERSION_H_
#define BERTH_BASE_VERSION_H_

#include <string_view>

namespace berth {

inline constexpr std::string_view kVersion = "0.1.0";

}  // namespace berth

#endif  // BERTH_BASE_VERSION_H_
