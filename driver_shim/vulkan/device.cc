// One queue and one timeline semaphore, whose value counts submissions.

#include "driver_shim/vulkan/device.h"

#include <bit>
#include <cstring>
#include <optional>

#include "absl/functional/function_ref.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "driver_shim/vulkan/pipelines.h"

namespace berth::vulkan {
namespace {

constexpr uint32_t kMostGroupsInARow = 65535;
constexpr auto kCopyPatience = std::chrono::minutes(2);
constexpr VkMemoryPropertyFlags kMappable =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

// What the objects of a device need of it.
struct Context {
  const Instance& vk;
  VkDevice device = VK_NULL_HANDLE;
  VkQueue queue = VK_NULL_HANDLE;
  VkCommandPool pool = VK_NULL_HANDLE;
  VkSemaphore timeline = VK_NULL_HANDLE;
  uint64_t submissions = 0;
};

struct Buffer final : gpu::Buffer {
  explicit Buffer(const Context& owner) : context(owner) {}
  ~Buffer() override {
    context.vk.DestroyBuffer(context.device, handle, nullptr);
    context.vk.FreeMemory(context.device, memory, nullptr);
  }

  const Context& context;
  VkBuffer handle = VK_NULL_HANDLE;
  VkDeviceMemory memory = VK_NULL_HANDLE;
};

class Commands final : public gpu::Recording {
 public:
  explicit Commands(Context& context) : context_(context), vk_(context.vk) {}
  ~Commands() override { vk_.FreeCommandBuffers(context_.device, context_.pool, 1, &handle_); }

  absl::Status Record(absl::FunctionRef<absl::Status(VkCommandBuffer)> body) {
    const VkCommandBufferAllocateInfo wanted = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                                nullptr, context_.pool,
                                                VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    BERTH_RETURN_IF_ERROR(Check(vk_.AllocateCommandBuffers(context_.device, &wanted, &handle_),
                                "vkAllocateCommandBuffers"));
    const VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    BERTH_RETURN_IF_ERROR(Check(vk_.BeginCommandBuffer(handle_, &begin), "vkBeginCommandBuffer"));
    // This one reaches back into earlier submissions.
    Barrier(kAnyWork, kAnyWork);
    BERTH_RETURN_IF_ERROR(body(handle_));
    Barrier(kAnyWork, kHost);
    return Check(vk_.EndCommandBuffer(handle_), "vkEndCommandBuffer");
  }

  void AddCopies(std::span<const gpu::Copy> copies) const {
    for (const gpu::Copy& copy : copies) {
      const VkBufferCopy region = {copy.from_offset, copy.to_offset, copy.size};
      vk_.CmdCopyBuffer(handle_, static_cast<const Buffer*>(copy.from)->handle,
                        static_cast<const Buffer*>(copy.to)->handle, 1, &region);
    }
  }

  absl::Status AddWork(const gpu::Work& work, const Pipelines& pipelines) const {
    AddCopies(work.uploads);
    if (!work.uploads.empty()) Barrier(kTransfer, kAnyWork);
    for (const gpu::Dispatch& dispatch : work.dispatches) {
      if (&dispatch != work.dispatches.data()) Barrier(kCompute, kCompute);
      vk_.CmdBindPipeline(handle_, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines.Get(dispatch.entry));
      vk_.CmdPushConstants(handle_, pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                           sizeof(dispatch.arguments), &dispatch.arguments);
      const uint32_t rows = DivideRoundingUp(dispatch.groups(), kMostGroupsInARow);
      vk_.CmdDispatch(handle_, DivideRoundingUp(dispatch.groups(), rows), rows, 1);
    }
    if (!work.downloads.empty()) Barrier(kCompute, kTransfer);
    AddCopies(work.downloads);
    return absl::OkStatus();
  }

  absl::Status Submit() override {
    value_ = context_.submissions + 1;
    const VkTimelineSemaphoreSubmitInfo values = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &value_};
    const VkSubmitInfo submission = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                     .pNext = &values,
                                     .commandBufferCount = 1,
                                     .pCommandBuffers = &handle_,
                                     .signalSemaphoreCount = 1,
                                     .pSignalSemaphores = &context_.timeline};
    BERTH_RETURN_IF_ERROR(
        Check(vk_.QueueSubmit(context_.queue, 1, &submission, VK_NULL_HANDLE), "vkQueueSubmit"));
    ++context_.submissions;
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Await(std::chrono::milliseconds patience) override {
    const VkSemaphoreWaitInfo wait = {
        VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &context_.timeline, &value_};
    const VkResult result =
        vk_.WaitSemaphores(context_.device, &wait, std::chrono::nanoseconds(patience).count());
    BERTH_RETURN_IF_ERROR(Check(result, "vkWaitSemaphores"));
    return result == VK_SUCCESS;
  }

 private:
  struct Use {
    VkPipelineStageFlags stages;
    VkAccessFlags writes;
    VkAccessFlags reads;
  };
  static constexpr Use kCompute = {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                                   VK_ACCESS_SHADER_READ_BIT};
  static constexpr Use kTransfer = {VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_WRITE_BIT,
                                    VK_ACCESS_TRANSFER_READ_BIT};
  static constexpr Use kAnyWork = {kCompute.stages | kTransfer.stages,
                                   kCompute.writes | kTransfer.writes,
                                   kCompute.reads | kTransfer.reads};
  static constexpr Use kHost = {VK_PIPELINE_STAGE_HOST_BIT, 0, VK_ACCESS_HOST_READ_BIT};

  void Barrier(const Use& before, const Use& after) const {
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, before.writes,
                                     after.writes | after.reads};
    vk_.CmdPipelineBarrier(handle_, before.stages, after.stages, 0, 1, &barrier, 0, nullptr, 0,
                           nullptr);
  }

  Context& context_;
  const Instance& vk_;
  VkCommandBuffer handle_ = VK_NULL_HANDLE;
  uint64_t value_ = 0;
};

class Device final : public gpu::Device {
 public:
  explicit Device(const Hardware& hardware)
      : hardware_(hardware), vk_(*hardware.instance), context_{vk_} {}

  // A lost device is taken apart like any other.
  ~Device() override {
    if (context_.device == VK_NULL_HANDLE) return;
    vk_.DeviceWaitIdle(context_.device);
    pipelines_.reset();
    vk_.DestroySemaphore(context_.device, context_.timeline, nullptr);
    vk_.DestroyCommandPool(context_.device, context_.pool, nullptr);
    vk_.DestroyDevice(context_.device, nullptr);
  }

  absl::Status Start() {
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           nullptr,
                                           0,
                                           hardware_.queue_family,
                                           1,
                                           &priority};
    std::vector<const char*> extensions;
    void* chain = nullptr;
    const auto enable = [&](const char* extension, auto& features) {
      extensions.push_back(extension);
      features.pNext = std::exchange(chain, &features);
    };
    VkPhysicalDeviceShaderIntegerDotProductFeatures dots = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES, nullptr, VK_TRUE};
    if (hardware_.has_integer_dots) enable(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, dots);
    VkPhysicalDeviceSubgroupSizeControlFeatures sizes = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES, nullptr, VK_TRUE,
        VK_TRUE};
    if (hardware_.pinned_subgroup_size > 0)
      enable(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, sizes);
    const VkPhysicalDeviceVulkan12Features later = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .pNext = chain,
        .timelineSemaphore = VK_TRUE,
        .bufferDeviceAddress = VK_TRUE};
    const VkPhysicalDeviceFeatures features = {.shaderInt64 = VK_TRUE};
    const VkDeviceCreateInfo wanted = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = &later,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
        .ppEnabledExtensionNames = extensions.data(),
        .pEnabledFeatures = &features};
    BERTH_RETURN_IF_ERROR(Check(
        vk_.CreateDevice(hardware_.handle, &wanted, nullptr, &context_.device), "vkCreateDevice"));
    vk_.GetDeviceQueue(context_.device, hardware_.queue_family, 0, &context_.queue);
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0,
                                          hardware_.queue_family};
    BERTH_RETURN_IF_ERROR(
        Check(vk_.CreateCommandPool(context_.device, &pool, nullptr, &context_.pool),
              "vkCreateCommandPool"));
    const VkSemaphoreTypeCreateInfo kind = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                            VK_SEMAPHORE_TYPE_TIMELINE, 0};
    const VkSemaphoreCreateInfo timeline = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &kind};
    BERTH_RETURN_IF_ERROR(
        Check(vk_.CreateSemaphore(context_.device, &timeline, nullptr, &context_.timeline),
              "vkCreateSemaphore"));
    return pipelines_.emplace(hardware_, context_.device).Start();
  }

  bool is_unified() const override { return hardware_.is_mapped; }

  absl::StatusOr<std::unique_ptr<gpu::Buffer>> Allocate(uint64_t size) override {
    return hardware_.is_mapped
               ? Create(size, kMappable,
                        VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
               : Create(size, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0);
  }

  absl::StatusOr<std::unique_ptr<gpu::Buffer>> AllocateOnHost(uint64_t size) override {
    return Create(size, kMappable, VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  }

  absl::Status CopyNow(const gpu::Copy& copy) override {
    return RunNow(
        [&](const Commands& commands, VkCommandBuffer) { commands.AddCopies({&copy, 1}); });
  }

  absl::Status Compile(const gpu::Work& work) override {
    return pipelines_->Compile(work.dispatches);
  }

  absl::StatusOr<std::unique_ptr<gpu::Recording>> Record(const gpu::Work& work) override {
    auto commands = std::make_unique<Commands>(context_);
    BERTH_RETURN_IF_ERROR(
        commands->Record([&](VkCommandBuffer) { return commands->AddWork(work, *pipelines_); }));
    return commands;
  }

 private:
  absl::Status RunNow(absl::FunctionRef<void(const Commands&, VkCommandBuffer)> body) {
    Commands commands(context_);
    BERTH_RETURN_IF_ERROR(commands.Record([&](VkCommandBuffer handle) {
      body(commands, handle);
      return absl::OkStatus();
    }));
    BERTH_RETURN_IF_ERROR(commands.Submit());
    BERTH_ASSIGN_OR_RETURN(const bool has_ended, commands.Await(kCopyPatience));
    return has_ended ? absl::OkStatus() : gpu::Lost("a copy does not end");
  }

  // The first type that has most of what is `liked`.
  std::optional<uint32_t> MemoryType(uint32_t allowed, VkMemoryPropertyFlags needed,
                                     VkMemoryPropertyFlags liked) const {
    VkPhysicalDeviceMemoryProperties memory;
    vk_.GetPhysicalDeviceMemoryProperties(hardware_.handle, &memory);
    const auto liking = [&](uint32_t type) {
      return std::popcount(memory.memoryTypes[type].propertyFlags & liked);
    };
    std::optional<uint32_t> best;
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      if ((allowed >> type & 1) == 0 || (memory.memoryTypes[type].propertyFlags & needed) != needed)
        continue;
      if (!best || liking(type) > liking(*best)) best = type;
    }
    return best;
  }

  absl::StatusOr<std::unique_ptr<gpu::Buffer>> Create(uint64_t size, VkMemoryPropertyFlags needed,
                                                      VkMemoryPropertyFlags liked) {
    auto buffer = std::make_unique<Buffer>(context_);
    const VkBufferCreateInfo wanted = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = size,
        .usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    BERTH_RETURN_IF_ERROR(Check(
        vk_.CreateBuffer(context_.device, &wanted, nullptr, &buffer->handle), "vkCreateBuffer"));
    VkMemoryRequirements requirements;
    vk_.GetBufferMemoryRequirements(context_.device, buffer->handle, &requirements);
    const std::optional<uint32_t> type = MemoryType(requirements.memoryTypeBits, needed, liked);
    if (!type) return Unimplemented("the device has no memory with the properties ", needed);
    const VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                             VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags,
                                         requirements.size, *type};
    BERTH_RETURN_IF_ERROR(
        Check(vk_.AllocateMemory(context_.device, &memory, nullptr, &buffer->memory),
              "vkAllocateMemory"));
    BERTH_RETURN_IF_ERROR(
        Check(vk_.BindBufferMemory(context_.device, buffer->handle, buffer->memory, 0),
              "vkBindBufferMemory"));
    const VkBufferDeviceAddressInfo address = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                               nullptr, buffer->handle};
    buffer->address = vk_.GetBufferDeviceAddress(context_.device, &address);
    // When the host refuses it memory, lavapipe reports success, with mmap()'s error as the
    // address.
    if (buffer->address == UINT64_MAX)
      return absl::ResourceExhaustedError("the host has no memory for the software device");
    if (needed != kMappable) {
      BERTH_RETURN_IF_ERROR(RunNow([&](const Commands&, VkCommandBuffer handle) {
        vk_.CmdFillBuffer(handle, buffer->handle, 0, size, 0);
      }));
      return buffer;
    }
    void* mapped = nullptr;
    BERTH_RETURN_IF_ERROR(
        Check(vk_.MapMemory(context_.device, buffer->memory, 0, VK_WHOLE_SIZE, 0, &mapped),
              "vkMapMemory"));
    buffer->mapped = static_cast<std::byte*>(std::memset(mapped, 0, size));
    return buffer;
  }

  const Hardware hardware_;
  const Instance& vk_;
  Context context_;
  std::optional<Pipelines> pipelines_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<gpu::Device>> OpenDevice(const Hardware& hardware) {
  auto device = std::make_unique<Device>(hardware);
  BERTH_RETURN_IF_ERROR(device->Start());
  return device;
}

}  // namespace berth::vulkan
