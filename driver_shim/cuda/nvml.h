#ifndef BERTH_DRIVER_SHIM_CUDA_NVML_H_
#define BERTH_DRIVER_SHIM_CUDA_NVML_H_

#include <memory>
#include <string>

#include "abi/berth_driver.h"
#include "absl/status/status.h"

namespace berth::cuda {

// What NVML knows of one GPU's health.
class Monitor {
 public:
  // Null if NVML is not there, or does not know the GPU. Its own order of GPUs is not CUDA's.
  static std::unique_ptr<Monitor> Watch(const std::string& library, const std::string& bus_address);
  virtual ~Monitor() = default;

  // Fills in the sensors. The error is an Xid that condemns the GPU, and is reported once.
  virtual absl::Status Examine(berth_chip_health& health) = 0;
};

}  // namespace berth::cuda

#endif  // BERTH_DRIVER_SHIM_CUDA_NVML_H_
