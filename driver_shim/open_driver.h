#ifndef BERTH_DRIVER_SHIM_OPEN_DRIVER_H_
#define BERTH_DRIVER_SHIM_OPEN_DRIVER_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "driver_shim/driver.h"

namespace berth {

struct DriverSettings {
  uint32_t host_threads = 0;  // 0 leaves it to the driver.
  // How long a worker process may leave a call unanswered before it is killed.
  std::chrono::milliseconds worker_patience = std::chrono::seconds(10);
};

// The table of calls for a spec: the plugin's own, or else the proxy's, whose options it
// adds to the spec. Unless the spec says otherwise, the simulator runs in this process,
// and every other plugin in worker processes.
absl::StatusOr<const berth_driver_api*> ResolveDriver(DriverSpec& spec,
                                                      std::chrono::milliseconds worker_patience);

// Opens the driver that a spec names.
absl::StatusOr<std::unique_ptr<Driver>> OpenDriver(std::string_view spec,
                                                   const DriverSettings& settings = {});

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_OPEN_DRIVER_H_
