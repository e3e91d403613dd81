// Stands before the real Vulkan loader, which BERTH_DOUBLE_VULKAN names. It counts submissions, and
// loses the device after as many more as the control file "lose_after" says. A compile
// waits for as long as the file "hold_compiles" exists.

#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "tests/doubles/controls.h"

namespace berth::doubles {
namespace {

PFN_vkQueueSubmit real_submit;
PFN_vkWaitSemaphores real_wait;
PFN_vkDestroyDevice real_destroy;
PFN_vkCreateComputePipelines real_compile;
int countdown = -1;
std::atomic<bool> is_lost = false;

VkResult Submit(VkQueue queue, uint32_t count, const VkSubmitInfo* submissions, VkFence fence) {
  if (is_lost) return VK_ERROR_DEVICE_LOST;
  Record("submissions");
  countdown = Take("lose_after").value_or(countdown);
  is_lost = countdown == 0;
  if (countdown >= 0) --countdown;
  return real_submit(queue, count, submissions, fence);
}

// The work really ends first, since a lost device no longer touches memory.
VkResult Wait(VkDevice device, const VkSemaphoreWaitInfo* wait, uint64_t timeout) {
  const VkResult result = real_wait(device, wait, timeout);
  return result == VK_SUCCESS && is_lost ? VK_ERROR_DEVICE_LOST : result;
}

void Destroy(VkDevice device, const VkAllocationCallbacks* allocator) {
  real_destroy(device, allocator);
  is_lost = false;
}

VkResult Compile(VkDevice device, VkPipelineCache cache, uint32_t count,
                 const VkComputePipelineCreateInfo* wanted, const VkAllocationCallbacks* allocator,
                 VkPipeline* pipelines) {
  while (std::filesystem::exists(ControlFile("hold_compiles"))) {
    Record("held_compiles");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return real_compile(device, cache, count, wanted, allocator, pipelines);
}

template <typename Pointer>
PFN_vkVoidFunction Interpose(PFN_vkVoidFunction found, Pointer& real, Pointer own) {
  real = reinterpret_cast<Pointer>(found);
  return reinterpret_cast<PFN_vkVoidFunction>(own);
}

}  // namespace
}  // namespace berth::doubles

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(
    VkInstance instance, const char* name) {  // NOLINT(readability-identifier-naming)
  namespace own = berth::doubles;
  void* loader = dlopen(std::getenv("BERTH_DOUBLE_VULKAN"), RTLD_NOW | RTLD_LOCAL);
  const PFN_vkVoidFunction found = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(loader, "vkGetInstanceProcAddr"))(instance, name);
  const std::string_view call = name;
  if (call == "vkQueueSubmit") return own::Interpose(found, own::real_submit, own::Submit);
  if (call == "vkWaitSemaphores") return own::Interpose(found, own::real_wait, own::Wait);
  if (call == "vkCreateComputePipelines")
    return own::Interpose(found, own::real_compile, own::Compile);
  return call == "vkDestroyDevice" ? own::Interpose(found, own::real_destroy, own::Destroy) : found;
}
