// An extension of the GPU drivers, for the hardware check. A worker process does not pass it on.

#ifndef BERTH_DRIVER_SHIM_GPU_COPY_RATE_H_
#define BERTH_DRIVER_SHIM_GPU_COPY_RATE_H_

#include "abi/berth_driver.h"

namespace berth::gpu {

struct CopyRateExtension {
  static constexpr const char* kName = "berth.copy_rate";

  size_t struct_size;
  // Has the API copy that many bytes within the chip's memory, and gives how many it reads and
  // writes in a second.
  berth_status (*measure)(berth_driver* driver, uint32_t chip, uint64_t bytes, double* rate,
                          berth_error* error);
};

}  // namespace berth::gpu

#endif  // BERTH_DRIVER_SHIM_GPU_COPY_RATE_H_
