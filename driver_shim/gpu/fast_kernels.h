#ifndef BERTH_DRIVER_SHIM_GPU_FAST_KERNELS_H_
#define BERTH_DRIVER_SHIM_GPU_FAST_KERNELS_H_

#include <map>
#include <span>
#include <string>

#include "driver_shim/gpu/device.h"

namespace berth::gpu {

// The fast kernels that one card has been seen to get right. They use instructions and compilers
// that Berth's tests never meet, so none is used until it has given the portable kernel's bits.
// A new one has none.
class ProvenKernels {
 public:
  // Runs each fast kernel beside the portable one. The only error is the device's loss, or a
  // portable kernel's own.
  static absl::StatusOr<ProvenKernels> Check(Device& device, const Tuning& tuning);

  // Puts in the fast kernel wherever it is proven.
  void Substitute(std::span<Dispatch> dispatches) const;
  // For operators: the kernels that failed. Empty if none did.
  std::string Note() const;

 private:
  std::map<size_t, size_t> fast_;  // By the portable entry.
  std::vector<std::string> failed_;
};

}  // namespace berth::gpu

#endif  // BERTH_DRIVER_SHIM_GPU_FAST_KERNELS_H_
