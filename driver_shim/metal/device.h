#ifndef BERTH_DRIVER_SHIM_METAL_DEVICE_H_
#define BERTH_DRIVER_SHIM_METAL_DEVICE_H_

#include "driver_shim/gpu/device.h"
#include "driver_shim/metal/objects.h"

namespace berth::metal {

// `handle` is an MTLDevice, which must outlive it.
absl::StatusOr<std::unique_ptr<gpu::Device>> OpenDevice(Id handle);

// Whether the system has stopped taking this process's work.
bool IsAccessRevoked();

}  // namespace berth::metal

#endif  // BERTH_DRIVER_SHIM_METAL_DEVICE_H_
