#ifndef BERTH_DRIVER_SHIM_VULKAN_PIPELINES_H_
#define BERTH_DRIVER_SHIM_VULKAN_PIPELINES_H_

#include <array>
#include <filesystem>

#include "driver_shim/vulkan/device.h"

namespace berth::vulkan {

// The kernels of one device, each compiled when it is first wanted, through a cache on disk.
class Pipelines {
 public:
  Pipelines(const Hardware& hardware, VkDevice device)
      : hardware_(hardware), vk_(*hardware.instance), device_(device) {}
  ~Pipelines();

  absl::Status Start();

  VkPipelineLayout layout() const { return layout_; }
  // Of gpu::kEntries.
  absl::StatusOr<VkPipeline> Get(size_t entry);
  // If anything is new. A cache that cannot be written only costs time.
  void Save();

 private:
  const Hardware& hardware_;
  const Instance& vk_;
  VkDevice device_;
  std::filesystem::path cache_path_;
  VkPipelineCache cache_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  std::array<VkPipeline, gpu::kEntries.size()> pipelines_{};
  size_t saved_bytes_ = 0;
};

}  // namespace berth::vulkan

#endif  // BERTH_DRIVER_SHIM_VULKAN_PIPELINES_H_
