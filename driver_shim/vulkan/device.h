// One Vulkan device, behind the interface that all GPU drivers share.

#ifndef BERTH_DRIVER_SHIM_VULKAN_DEVICE_H_
#define BERTH_DRIVER_SHIM_VULKAN_DEVICE_H_

#include "driver_shim/gpu/device.h"
#include "driver_shim/vulkan/instance.h"

namespace berth::vulkan {

// What the driver found out about a physical device before it opened it.
struct Hardware {
  std::shared_ptr<const Instance> instance;
  VkPhysicalDevice handle;
  uint32_t queue_family;
  bool is_mapped;  // Else it is reached through staging buffers.
  bool is_lavapipe;
  bool has_integer_dots;
  uint32_t pinned_subgroup_size;  // 0 if the device cannot be told.
};

absl::StatusOr<std::unique_ptr<gpu::Device>> OpenDevice(const Hardware& hardware);

}  // namespace berth::vulkan

#endif  // BERTH_DRIVER_SHIM_VULKAN_DEVICE_H_
