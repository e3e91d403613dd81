// Finding and loading driver plugins.

#ifndef BERTH_DRIVER_SHIM_PLUGIN_H_
#define BERTH_DRIVER_SHIM_PLUGIN_H_

#include <filesystem>
#include <string_view>

#include "abi/berth_driver.h"
#include "absl/status/statusor.h"
#include "driver_shim/driver_spec.h"

namespace berth {

// Looks for an installed file in the folders of $BERTH_DRIVER_PATH, and then in
// lib/berth/drivers of the installation.
absl::StatusOr<std::filesystem::path> FindDriverFile(std::string_view file);

// The spec's own path, or libberth_NAME.so from the driver folders.
absl::StatusOr<std::filesystem::path> FindPlugin(const DriverSpec& spec);

// Returns a table that has every required call. A library stays loaded for good:
// its threads and thread-local destructors may outlast close().
absl::StatusOr<const berth_driver_api*> LoadPlugin(const std::filesystem::path& path);

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_PLUGIN_H_
