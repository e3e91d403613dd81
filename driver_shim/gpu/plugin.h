#ifndef BERTH_DRIVER_SHIM_GPU_PLUGIN_H_
#define BERTH_DRIVER_SHIM_GPU_PLUGIN_H_

#include "driver_shim/gpu/device.h"
#include "driver_shim/gpu/system.h"

namespace berth::gpu {

// All that one driver brings.
struct Backend {
  const char* name;
  // Calls Settings::Check() before it looks for anything. Having none is kUnavailable.
  absl::StatusOr<Adapters> (*find)(Settings& settings);
};

// Each plugin defines this, and has berth_get_driver_api() return the next.
extern const Backend kBackend;
const berth_driver_api* PluginApi();

}  // namespace berth::gpu

#endif  // BERTH_DRIVER_SHIM_GPU_PLUGIN_H_
