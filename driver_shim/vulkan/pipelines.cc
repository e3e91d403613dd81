#include "driver_shim/vulkan/pipelines.h"

#include "absl/strings/escaping.h"
#include "base/byte_size.h"
#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "kernels/gpu/embedded.h"

namespace berth::vulkan {

Pipelines::~Pipelines() {
  for (VkPipeline pipeline : pipelines_) vk_.DestroyPipeline(device_, pipeline, nullptr);
  vk_.DestroyPipelineCache(device_, cache_, nullptr);
  vk_.DestroyPipelineLayout(device_, layout_, nullptr);
}

absl::Status Pipelines::Start() {
  const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(gpu::Arguments)};
  const VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &range};
  BERTH_RETURN_IF_ERROR(Check(vk_.CreatePipelineLayout(device_, &layout, nullptr, &layout_),
                              "vkCreatePipelineLayout"));

  VkPhysicalDeviceProperties properties;
  vk_.GetPhysicalDeviceProperties(hardware_.handle, &properties);
  const std::string uuid(std::begin(properties.pipelineCacheUUID),
                         std::end(properties.pipelineCacheUUID));
  cache_path_ = UserCacheFolder() / "berth/vulkan" /
                absl::StrCat(absl::BytesToHexString(uuid), "-", properties.deviceID);
  const std::string saved = ReadFile(cache_path_, 256 * kMiB).value_or("");
  saved_bytes_ = saved.size();
  const VkPipelineCacheCreateInfo cache = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                           .initialDataSize = saved.size(),
                                           .pInitialData = saved.data()};
  return Check(vk_.CreatePipelineCache(device_, &cache, nullptr, &cache_), "vkCreatePipelineCache");
}

absl::Status Pipelines::Compile(std::span<const gpu::Dispatch> dispatches) {
  const MutexLock lock(mutex_);
  for (const gpu::Dispatch& dispatch : dispatches)
    BERTH_RETURN_IF_ERROR(CompileEntry(dispatch.entry));
  Save();
  return absl::OkStatus();
}

absl::Status Pipelines::CompileEntry(size_t entry) {
  VkPipeline& pipeline = pipelines_[entry];
  if (pipeline != VK_NULL_HANDLE) return absl::OkStatus();
  const gpu::Entry& wanted = gpu::kEntries[entry];
  const std::string_view code = gpu::SpirvFile(absl::StrCat(wanted.kernel, ".spv"));
  const VkShaderModuleCreateInfo source = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = code.size(),
                                           .pCode = ViewAs<uint32_t>(AsBytes(code)).data()};
  VkShaderModule module = VK_NULL_HANDLE;
  BERTH_RETURN_IF_ERROR(
      Check(vk_.CreateShaderModule(device_, &source, nullptr, &module), "vkCreateShaderModule"));

  const std::array values = {wanted.type, wanted.shared_quads, VkBool32{hardware_.is_lavapipe}};
  const std::array<VkSpecializationMapEntry, 3> places = {{{0, 0, 4}, {1, 4, 4}, {2, 8, 4}}};
  const VkSpecializationInfo constants = {places.size(), places.data(), sizeof(values),
                                          values.data()};
  // Else a compiler may choose a size for each kernel, and sums would differ between them.
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      hardware_.pinned_subgroup_size};
  const bool is_pinned = hardware_.pinned_subgroup_size > 0;
  const VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, is_pinned ? &size : nullptr,
                is_pinned ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0U,
                VK_SHADER_STAGE_COMPUTE_BIT, module, "main", &constants},
      .layout = layout_};
  const VkResult result = vk_.CreateComputePipelines(device_, cache_, 1, &info, nullptr, &pipeline);
  vk_.DestroyShaderModule(device_, module, nullptr);
  return Annotate(Check(result, "vkCreateComputePipelines"), wanted.name);
}

void Pipelines::Save() {
  size_t size = 0;
  if (vk_.GetPipelineCacheData(device_, cache_, &size, nullptr) != VK_SUCCESS ||
      size == saved_bytes_)
    return;
  std::string data(saved_bytes_ = size, '\0');
  if (vk_.GetPipelineCacheData(device_, cache_, &size, data.data()) == VK_SUCCESS &&
      CreateFolders(cache_path_.parent_path()).ok())
    WriteFile(cache_path_, data.substr(0, size)).IgnoreError();
}

}  // namespace berth::vulkan
