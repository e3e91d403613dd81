#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "driver_shim/gpu/plugin.h"
#include "driver_shim/vulkan/device.h"

namespace berth::vulkan {
namespace {

enum Transfers : size_t { kAuto, kStaged, kMapped };

class Adapter final : public gpu::Adapter {
 public:
  explicit Adapter(Hardware hardware) : hardware_(std::move(hardware)), vk_(*hardware_.instance) {}

  absl::StatusOr<std::unique_ptr<gpu::Device>> Open() override { return OpenDevice(hardware_); }

  // Describes it, or returns why it cannot be used.
  std::string Survey(bool allows_software, size_t transfers) {
    VkPhysicalDeviceProperties basics;
    vk_.GetPhysicalDeviceProperties(hardware_.handle, &basics);
    SetText(info.model, basics.deviceName);
    const bool is_software = basics.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    if (is_software && !allows_software) return "is software, which needs vulkan:software=true";
    if (basics.apiVersion < VK_API_VERSION_1_2) return "is older than Vulkan 1.2";
    if (!HasFeatures() || !FindQueue())
      return "lacks 64-bit integers, device addresses, timeline semaphores or a compute queue";

    VkPhysicalDevicePCIBusInfoPropertiesEXT bus = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
    const bool is_on_bus = HasExtension(VK_EXT_PCI_BUS_INFO_EXTENSION_NAME);
    VkPhysicalDeviceVulkan12Properties later = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, is_on_bus ? &bus : nullptr,
        VK_DRIVER_ID_MAX_ENUM};
    VkPhysicalDeviceVulkan11Properties more = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &later};
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &more};
    vk_.GetPhysicalDeviceProperties2(hardware_.handle, &all);
    if ((more.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) == 0)
      return "lacks subgroup arithmetic";

    hardware_.is_lavapipe = later.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
    const bool is_discrete = basics.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    hardware_.is_mapped =
        transfers == kAuto ? !is_discrete && HasCachedMemory() : transfers == kMapped;
    SetText(info.model,
            absl::StrCat(basics.deviceName, hardware_.is_mapped ? ", mapped" : ", staged"));
    SetText(info.firmware_version, absl::StrCat(later.driverName, " ", later.driverInfo));
    if (!is_software) SetText(info.hardware_id, gpu::HardwareIdOf(more.deviceUUID));
    if (is_on_bus)
      gpu::SetBusAddress(absl::StrFormat("%04x:%02x:%02x.%x", bus.pciDomain, bus.pciBus,
                                         bus.pciDevice, bus.pciFunction),
                         info);
    // The rest is for the driver, the display and, unless it is discrete, the host.
    memory_bytes = OfferedBytes(/*eighths=*/is_discrete ? 7 : 4);
    max_allocation_bytes = more.maxMemoryAllocationSize;
    tuning = {more.subgroupSize, is_software ? 16U : 512U};
    // Lavapipe silently ends a thread's loops once they have gone round 65,535 times.
    if (hardware_.is_lavapipe) tuning.iteration_limit = 65000;
    SurveyIntegerDots();
    SurveySubgroups(more.subgroupSize);
    return "";
  }

 private:
  // Fills in what an extension adds to the device's features and properties, if it is there.
  bool Ask(const char* extension, void* features, void* properties) const {
    if (!HasExtension(extension)) return false;
    VkPhysicalDeviceFeatures2 all_features = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                              features};
    vk_.GetPhysicalDeviceFeatures2(hardware_.handle, &all_features);
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, properties};
    vk_.GetPhysicalDeviceProperties2(hardware_.handle, &all);
    return true;
  }

  void SurveyIntegerDots() {
    VkPhysicalDeviceShaderIntegerDotProductFeatures features = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
    VkPhysicalDeviceShaderIntegerDotProductProperties properties = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
    if (!Ask(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, &features, &properties) ||
        features.shaderIntegerDotProduct == VK_FALSE)
      return;
    hardware_.has_integer_dots = true;
    fast_kernels = properties.integerDotProduct4x8BitPackedSignedAccelerated == VK_TRUE
                       ? FastKernels::kNative
                       : FastKernels::kEmulated;
  }

  void SurveySubgroups(uint32_t usual_size) {
    VkPhysicalDeviceSubgroupSizeControlFeatures features = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
    VkPhysicalDeviceSubgroupSizeControlProperties properties = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    if (Ask(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, &features, &properties) &&
        (features.subgroupSizeControl & features.computeFullSubgroups) != 0 &&
        (properties.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
        usual_size * properties.maxComputeWorkgroupSubgroups >= gpu::kThreads)
      hardware_.pinned_subgroup_size = usual_size;
  }

  // On AMD's integrated GPUs, the device's memory is write-combined, and so very slow to read.
  bool HasCachedMemory() const {
    constexpr VkMemoryPropertyFlags kWanted = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT |
                                              VK_MEMORY_PROPERTY_HOST_COHERENT_BIT |
                                              VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    VkPhysicalDeviceMemoryProperties memory;
    vk_.GetPhysicalDeviceMemoryProperties(hardware_.handle, &memory);
    return std::ranges::any_of(
        std::span(memory.memoryTypes, memory.memoryTypeCount),
        [](const VkMemoryType& type) { return (type.propertyFlags & kWanted) == kWanted; });
  }

  bool HasFeatures() const {
    VkPhysicalDeviceVulkan12Features later = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    VkPhysicalDeviceFeatures2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &later};
    vk_.GetPhysicalDeviceFeatures2(hardware_.handle, &all);
    return (all.features.shaderInt64 & later.bufferDeviceAddress & later.timelineSemaphore) != 0;
  }

  bool HasExtension(std::string_view name) const {
    uint32_t count = 0;
    vk_.EnumerateDeviceExtensionProperties(hardware_.handle, nullptr, &count, nullptr);
    std::vector<VkExtensionProperties> extensions(count);
    vk_.EnumerateDeviceExtensionProperties(hardware_.handle, nullptr, &count, extensions.data());
    return std::ranges::any_of(extensions,
                               [&](const auto& one) { return name == one.extensionName; });
  }

  // One without graphics, if there is one: a display's frames then do not wait for it.
  bool FindQueue() {
    uint32_t count = 0;
    vk_.GetPhysicalDeviceQueueFamilyProperties(hardware_.handle, &count, nullptr);
    std::vector<VkQueueFamilyProperties> families(count);
    vk_.GetPhysicalDeviceQueueFamilyProperties(hardware_.handle, &count, families.data());
    bool found = false;
    for (uint32_t i = 0; i < count; ++i) {
      const VkQueueFlags flags = families[i].queueFlags;
      if ((flags & VK_QUEUE_COMPUTE_BIT) == 0 || (found && (flags & VK_QUEUE_GRAPHICS_BIT) != 0))
        continue;
      hardware_.queue_family = i;
      found = true;
    }
    return found;
  }

  // That many eighths of the largest heap, or of what other programs have left of it.
  uint64_t OfferedBytes(uint64_t eighths) const {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    const bool has_budget = HasExtension(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    VkPhysicalDeviceMemoryProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                             has_budget ? &budget : nullptr};
    vk_.GetPhysicalDeviceMemoryProperties2(hardware_.handle, &all);
    uint64_t largest = 0;
    for (uint32_t i = 0; i < all.memoryProperties.memoryHeapCount; ++i) {
      const VkMemoryHeap& heap = all.memoryProperties.memoryHeaps[i];
      if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0) continue;
      const uint64_t free = has_budget ? budget.heapBudget[i] : heap.size;
      largest = std::max(largest, std::min(heap.size / 8 * eighths, free / 8 * 7));
    }
    return largest;
  }

  Hardware hardware_;
  const Instance& vk_;
};

// A card with two drivers installed is listed by both, and they need not agree on its UUID.
bool AreOneCard(const berth_device_info& a, const berth_device_info& b) {
  const auto is_shared = [](std::string_view own, std::string_view other) {
    return !own.empty() && own == other;
  };
  return is_shared(a.hardware_id, b.hardware_id) || is_shared(a.bus_address, b.bus_address);
}

absl::StatusOr<gpu::Adapters> Find(gpu::Settings& settings) {
  const bool allows_software = settings.Flag("software");
  const size_t transfers = settings.Choice("transfers", {"auto", "staged", "mapped"});
  const bool validates = settings.Flag("validate");
  const std::string library = settings.Text("library", "libvulkan.so.1");
  BERTH_RETURN_IF_ERROR(settings.Check());
  BERTH_ASSIGN_OR_RETURN(const auto instance, Instance::Create(library, validates));

  uint32_t count = 0;
  instance->EnumeratePhysicalDevices(instance->handle, &count, nullptr);
  std::vector<VkPhysicalDevice> handles(count);
  instance->EnumeratePhysicalDevices(instance->handle, &count, handles.data());
  gpu::Adapters adapters;
  std::string refusals;
  for (VkPhysicalDevice handle : std::span(handles).first(count)) {
    auto adapter = std::make_unique<Adapter>(Hardware{instance, handle});
    const std::string refusal = adapter->Survey(allows_software, transfers);
    const auto is_same = [&](const auto& other) { return AreOneCard(adapter->info, other->info); };
    if (!refusal.empty()) {
      absl::StrAppend(&refusals, ". ", GetText(adapter->info.model), " ", refusal);
    } else if (std::ranges::none_of(adapters, is_same)) {
      adapters.push_back(std::move(adapter));
    }
  }
  if (adapters.empty()) return absl::UnavailableError("Vulkan has no GPU to use" + refusals);
  return adapters;
}

}  // namespace
}  // namespace berth::vulkan

const berth::gpu::Backend berth::gpu::kBackend = {"vulkan", berth::vulkan::Find};

const berth_driver_api* berth_get_driver_api() { return berth::gpu::PluginApi(); }
