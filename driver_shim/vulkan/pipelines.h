#ifndef BERTH_DRIVER_SHIM_VULKAN_PIPELINES_H_
#define BERTH_DRIVER_SHIM_VULKAN_PIPELINES_H_

#include <array>
#include <filesystem>
#include <span>

#include "base/mutex.h"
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
  // Compiles the kernels that are new. Any number of threads may call it, and Get().
  absl::Status Compile(std::span<const gpu::Dispatch> dispatches);
  // Of gpu::kEntries. It must have been compiled, and so needs no lock.
  VkPipeline Get(size_t entry) const { return pipelines_[entry]; }

 private:
  absl::Status CompileEntry(size_t entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // If anything is new. A cache that cannot be written only costs time.
  void Save() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Hardware& hardware_;
  const Instance& vk_;
  VkDevice device_;
  std::filesystem::path cache_path_;
  VkPipelineCache cache_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  Mutex mutex_;
  std::array<VkPipeline, gpu::kEntries.size()> pipelines_{};  // Each is set once, under mutex_.
  size_t saved_bytes_ = 0;
};

}  // namespace berth::vulkan

#endif  // BERTH_DRIVER_SHIM_VULKAN_PIPELINES_H_
