#ifndef BERTH_DRIVER_SHIM_CUDA_DEVICE_H_
#define BERTH_DRIVER_SHIM_CUDA_DEVICE_H_

#include "driver_shim/cuda/api.h"
#include "driver_shim/gpu/device.h"

namespace berth::cuda {

// An adapter of this driver, as its peers see it.
struct Card : gpu::Adapter {
  CUdevice handle = 0;
};

// `api` must outlive it.
absl::StatusOr<std::unique_ptr<gpu::Device>> OpenDevice(const Api& api, CUdevice handle);

}  // namespace berth::cuda

#endif  // BERTH_DRIVER_SHIM_CUDA_DEVICE_H_
