#include "driver_shim/vulkan/instance.h"

#include <array>
#include <cstdio>

#include "base/status.h"
#include "driver_shim/gpu/device.h"
#include "driver_shim/gpu/system.h"

namespace berth::vulkan {
namespace {

VkBool32 Complain(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                  VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                  const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*context*/) {
  (void)std::fprintf(stderr, "Vulkan validation: %s\n", data->pMessage);
  return VK_FALSE;
}

}  // namespace

absl::Status Check(VkResult result, const char* call) {
  if (result >= VK_SUCCESS) return absl::OkStatus();
  if (result == VK_ERROR_DEVICE_LOST)
    return gpu::Lost(absl::StrCat(call, " gave VK_ERROR_DEVICE_LOST"));
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY)
    return Error(absl::StatusCode::kResourceExhausted, call, " ran out of memory");
  return Error(absl::StatusCode::kInternal, call, " gave VkResult ", static_cast<int>(result));
}

absl::StatusOr<std::shared_ptr<const Instance>> Instance::Create(const std::string& library,
                                                                 bool validates) {
  BERTH_ASSIGN_OR_RETURN(
      gpu::Library loader,
      gpu::Library::Open(library, "the system's Vulkan loader, such as libvulkan1"));
  PFN_vkGetInstanceProcAddr find = nullptr;
  loader.Find("vkGetInstanceProcAddr", find);
  BERTH_RETURN_IF_ERROR(loader.status());

  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .pEngineName = "Berth",
                                         .apiVersion = VK_API_VERSION_1_2};
  const char* layer = "VK_LAYER_KHRONOS_validation";
  const std::array extensions = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                 VK_EXT_LAYER_SETTINGS_EXTENSION_NAME};
  const VkBool32 yes = VK_TRUE;
  const VkLayerSettingEXT synchronization = {layer, "validate_sync",
                                             VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &yes};
  const VkLayerSettingsCreateInfoEXT settings = {VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                                 nullptr, 1, &synchronization};
  VkInstanceCreateInfo wanted = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
  if (validates) {
    wanted.pNext = &settings;
    wanted.enabledLayerCount = 1;
    wanted.ppEnabledLayerNames = &layer;
    wanted.enabledExtensionCount = extensions.size();
    wanted.ppEnabledExtensionNames = extensions.data();
  }
  auto instance = std::make_shared<Instance>();
  const VkResult result = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(
      &wanted, nullptr, &instance->handle);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
    return absl::UnavailableError("the Vulkan loader has no driver for any GPU");
  if (result == VK_ERROR_LAYER_NOT_PRESENT)
    return Invalid("validate=true needs ", layer, ", which is not installed");
  BERTH_RETURN_IF_ERROR(Check(result, "vkCreateInstance"));
  bool is_complete = true;
#define BERTH_FIND(name)                                                               \
  instance->name = reinterpret_cast<PFN_vk##name>(find(instance->handle, "vk" #name)); \
  is_complete = is_complete && instance->name != nullptr;
  BERTH_VULKAN_CALLS(BERTH_FIND)
#undef BERTH_FIND
  if (!is_complete) return absl::UnavailableError("the Vulkan loader is older than 1.2");
  if (!validates) return instance;

  const VkDebugUtilsMessengerCreateInfoEXT listener = {
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = Complain};
  instance->destroy_messenger_ = reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(
      find(instance->handle, "vkDestroyDebugUtilsMessengerEXT"));
  const auto create = reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(
      find(instance->handle, "vkCreateDebugUtilsMessengerEXT"));
  BERTH_RETURN_IF_ERROR(Check(create(instance->handle, &listener, nullptr, &instance->messenger_),
                              "vkCreateDebugUtilsMessengerEXT"));
  return instance;
}

Instance::~Instance() {
  if (messenger_ != VK_NULL_HANDLE) destroy_messenger_(handle, messenger_, nullptr);
  if (DestroyInstance != nullptr) DestroyInstance(handle, nullptr);
}

}  // namespace berth::vulkan
