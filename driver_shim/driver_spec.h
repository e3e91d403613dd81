#ifndef BERTH_DRIVER_SHIM_DRIVER_SPEC_H_
#define BERTH_DRIVER_SHIM_DRIVER_SPEC_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth {

// Which driver to open, and how: "sim:boards=2,memory=4GiB" or "./libmine.so".
struct DriverSpec {
  static constexpr size_t kMaxLength = 4096;

  static absl::StatusOr<DriverSpec> Parse(std::string_view text);

  // Whether `plugin` is a path, and not the name of an installed driver.
  bool is_path() const;

  std::string plugin;
  std::map<std::string, std::string> options;  // For the driver.

  // These two options are Berth's own.
  std::string name;             // Replaces the driver's name in its devices' ids.
  std::optional<bool> isolate;  // Whether it runs in worker processes.
};

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_DRIVER_SPEC_H_
