#ifndef BERTH_DRIVER_SHIM_VULKAN_INSTANCE_H_
#define BERTH_DRIVER_SHIM_VULKAN_INSTANCE_H_

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace berth::vulkan {

// clang-format off
#define BERTH_VULKAN_CALLS(X) \
  X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) \
  X(BindBufferMemory) X(CmdBindPipeline) X(CmdCopyBuffer) \
  X(CmdDispatch) X(CmdFillBuffer) X(CmdPipelineBarrier) \
  X(CmdPushConstants) X(CreateBuffer) X(CreateCommandPool) \
  X(CreateComputePipelines) X(CreateDevice) X(CreatePipelineCache) \
  X(CreatePipelineLayout) X(CreateSemaphore) X(CreateShaderModule) \
  X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDevice) \
  X(DestroyInstance) X(DestroyPipeline) X(DestroyPipelineCache) \
  X(DestroyPipelineLayout) X(DestroySemaphore) X(DestroyShaderModule) \
  X(DeviceWaitIdle) X(EndCommandBuffer) X(EnumerateDeviceExtensionProperties) \
  X(EnumeratePhysicalDevices) X(FreeCommandBuffers) X(FreeMemory) \
  X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetDeviceQueue) \
  X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceProperties) \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties) X(GetPipelineCacheData) \
  X(GetPhysicalDeviceMemoryProperties2) X(MapMemory) X(QueueSubmit) X(WaitSemaphores)
// clang-format on

// The loader, which is found at run time, and its calls without their "vk".
class Instance {
 public:
  // With `validates`, the validation layer must be there, and what it finds goes to standard error.
  static absl::StatusOr<std::shared_ptr<const Instance>> Create(const std::string& library,
                                                                bool validates);
  ~Instance();

  VkInstance handle = VK_NULL_HANDLE;
#define BERTH_DECLARE(name) PFN_vk##name name = nullptr;
  BERTH_VULKAN_CALLS(BERTH_DECLARE)
#undef BERTH_DECLARE

 private:
  VkDebugUtilsMessengerEXT messenger_ = VK_NULL_HANDLE;
  PFN_vkDestroyDebugUtilsMessengerEXT destroy_messenger_ = nullptr;
};

absl::Status Check(VkResult result, const char* call);

}  // namespace berth::vulkan

#endif  // BERTH_DRIVER_SHIM_VULKAN_INSTANCE_H_
