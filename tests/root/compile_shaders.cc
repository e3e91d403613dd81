// compile_shaders: has the first Vulkan device's compiler build every kernel, and prints each one's
// name before it does. It runs nothing, so a device without hardware will do.

#include <iostream>

#include "base/status.h"
#include "driver_shim/vulkan/pipelines.h"

namespace berth::vulkan {
namespace {

absl::Status CompileAll() {
  BERTH_ASSIGN_OR_RETURN(const auto vk, Instance::Create("libvulkan.so.1", /*validates=*/false));
  Hardware hardware = {vk};
  uint32_t count = 1;
  vk->EnumeratePhysicalDevices(vk->handle, &count, &hardware.handle);
  if (count == 0) return absl::UnavailableError("there is no device");
  // The driver's own OpenDevice() also makes a semaphore, which takes hardware.
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, 0, 1, &priority};
  const VkDeviceCreateInfo wanted = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, nullptr, 0, 1, &queue};
  VkDevice device = VK_NULL_HANDLE;
  BERTH_RETURN_IF_ERROR(
      Check(vk->CreateDevice(hardware.handle, &wanted, nullptr, &device), "vkCreateDevice"));
  Pipelines pipelines(hardware, device);
  BERTH_RETURN_IF_ERROR(pipelines.Start());
  for (size_t entry = 0; entry < gpu::kEntries.size(); ++entry) {
    if (gpu::kEntries[entry].kernel.starts_with("All")) continue;  // Vulkan has no collectives.
    std::cout << "Kernel " << gpu::kEntries[entry].name << '\n' << std::flush;
    BERTH_RETURN_IF_ERROR(pipelines.Compile(std::array{gpu::Dispatch{entry}}));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace berth::vulkan

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory throws.
int main() {
  const absl::Status status = berth::vulkan::CompileAll();
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
