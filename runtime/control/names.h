#ifndef BERTH_RUNTIME_CONTROL_NAMES_H_
#define BERTH_RUNTIME_CONTROL_NAMES_H_

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"

namespace berth {

inline constexpr size_t kMaxOwnerBytes = 256;

// Names go into paths, logs and metric labels, so few characters are allowed. `kind` is for the
// error: "model".
absl::Status CheckName(std::string_view kind, std::string_view name);

}  // namespace berth

#endif  // BERTH_RUNTIME_CONTROL_NAMES_H_
