// Stands before the real Vulkan loader, which BERTH_DOUBLE_VULKAN names, and counts submissions.
// These control files steer it:
//
//   lose_after          the device is lost after this many more submissions
//   longest_submission  or by one with more workgroups than this, as a watchdog would have it
//   hold_compiles       a compile waits for as long as it exists
//   write_combined      the device's memory is not cached by the host
//   free_mib            other programs have left this much of its memory
//   two_drivers         it is a discrete card that is listed twice

#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <atomic>
#include <map>
#include <span>
#include <utility>

#include "tests/doubles/controls.h"

namespace berth::doubles {
namespace {

PFN_vkQueueSubmit real_submit;
PFN_vkWaitSemaphores real_wait;
PFN_vkDestroyDevice real_destroy;
PFN_vkCreateComputePipelines real_compile;
PFN_vkCmdDispatch real_dispatch;
PFN_vkBeginCommandBuffer real_begin;
PFN_vkGetPhysicalDeviceMemoryProperties real_memory;
PFN_vkGetPhysicalDeviceMemoryProperties2 real_budget;
PFN_vkGetPhysicalDeviceProperties real_properties;
PFN_vkEnumeratePhysicalDevices real_enumerate;
int countdown = -1;
std::atomic<bool> is_lost = false;

// The driver records and submits under one lock.
uint64_t& GroupsOf(VkCommandBuffer commands) {
  static std::map<VkCommandBuffer, uint64_t> groups;
  return groups[commands];
}

VkResult Begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo* how) {
  GroupsOf(commands) = 0;
  return real_begin(commands, how);
}

void Dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  GroupsOf(commands) += uint64_t{x} * y * z;
  real_dispatch(commands, x, y, z);
}

VkResult Submit(VkQueue queue, uint32_t count, const VkSubmitInfo* submissions, VkFence fence) {
  if (is_lost) return VK_ERROR_DEVICE_LOST;
  Record("submissions");
  countdown = Take("lose_after").value_or(countdown);
  is_lost = countdown == 0 || std::cmp_greater(GroupsOf(submissions->pCommandBuffers[0]),
                                               Peek("longest_submission").value_or(INT32_MAX));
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
  Hold("compiles");
  return real_compile(device, cache, count, wanted, allocator, pipelines);
}

void Memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* memory) {
  real_memory(device, memory);
  for (VkMemoryType& type : std::span(memory->memoryTypes, memory->memoryTypeCount)) {
    if (Peek("write_combined")) type.propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  }
}

void Budget(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* memory) {
  real_budget(device, memory);
  auto* budget = static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(memory->pNext);
  if (const std::optional<int> mib = Peek("free_mib"); mib && budget != nullptr)
    budget->heapBudget[0] = static_cast<uint64_t>(*mib) << 20;
}

void Properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  real_properties(device, properties);
  if (Peek("two_drivers")) properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

VkResult Enumerate(VkInstance instance, uint32_t* count, VkPhysicalDevice* devices) {
  const VkResult result = real_enumerate(instance, count, devices);
  if (!Peek("two_drivers")) return result;
  *count = 2;
  if (devices != nullptr) devices[1] = devices[0];
  return result;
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
#define INTERPOSE(name, real, own_call) \
  if (call == #name) return own::Interpose(found, own::real, own::own_call)
  INTERPOSE(vkQueueSubmit, real_submit, Submit);
  INTERPOSE(vkWaitSemaphores, real_wait, Wait);
  INTERPOSE(vkCreateComputePipelines, real_compile, Compile);
  INTERPOSE(vkDestroyDevice, real_destroy, Destroy);
  INTERPOSE(vkBeginCommandBuffer, real_begin, Begin);
  INTERPOSE(vkCmdDispatch, real_dispatch, Dispatch);
  INTERPOSE(vkGetPhysicalDeviceMemoryProperties, real_memory, Memory);
  INTERPOSE(vkGetPhysicalDeviceMemoryProperties2, real_budget, Budget);
  INTERPOSE(vkGetPhysicalDeviceProperties, real_properties, Properties);
  INTERPOSE(vkEnumeratePhysicalDevices, real_enumerate, Enumerate);
  return found;
}
