#ifndef BERTH_DRIVER_SHIM_CUDA_API_H_
#define BERTH_DRIVER_SHIM_CUDA_API_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include <atomic>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace berth::cuda {

// Each with the version whose signature it is called with.
// clang-format off
#define BERTH_CUDA_CALLS(X) \
  X(Init, 2000) X(DriverGetVersion, 2020) \
  X(GetErrorName, 6000) X(DeviceGetCount, 2000) \
  X(DeviceGet, 2000) X(DeviceGetName, 2000) \
  X(DeviceGetUuid, 11040) X(DeviceGetPCIBusId, 4010) \
  X(DeviceGetAttribute, 2000) X(DeviceTotalMem, 3020) \
  X(DevicePrimaryCtxRetain, 7000) X(DevicePrimaryCtxRelease, 11000) \
  X(CtxSetCurrent, 4000) X(ModuleLoadData, 2000) \
  X(ModuleUnload, 2000) X(ModuleGetFunction, 2000) \
  X(MemAlloc, 3020) X(MemFree, 3020) \
  X(MemHostAlloc, 2020) X(MemFreeHost, 2000) \
  X(MemHostGetDevicePointer, 3020) X(MemsetD8Async, 3020) \
  X(MemcpyHtoDAsync, 3020) X(MemcpyDtoHAsync, 3020) \
  X(StreamCreate, 2000) X(StreamDestroy, 4000) \
  X(StreamSynchronize, 2000) X(StreamWaitEvent, 3020) \
  X(StreamBeginCapture, 10010) X(StreamEndCapture, 10000) \
  X(EventCreate, 2000) X(EventDestroy, 4000) \
  X(EventRecord, 2000) X(EventQuery, 2000) \
  X(LaunchKernel, 4000) X(GraphInstantiateWithFlags, 11040) \
  X(GraphDestroy, 10000) X(GraphExecDestroy, 10000) \
  X(GraphLaunch, 10000) X(MemcpyDtoDAsync, 3020) \
  X(DeviceCanAccessPeer, 4000) X(CtxEnablePeerAccess, 4000)
// clang-format on

// The driver API, which is found at run time, and its calls without their "cu".
class Api {
 public:
  // It has been initialized.
  static absl::StatusOr<std::shared_ptr<const Api>> Load(const std::string& library);

  absl::Status Check(CUresult result, const char* call) const;
  // Whether an error has been met that CUDA keeps for the rest of the process's life.
  static bool is_ruined() { return is_ruined_; }

#define BERTH_DECLARE(name, version) PFN_cu##name##_v##version name = nullptr;
  BERTH_CUDA_CALLS(BERTH_DECLARE)
#undef BERTH_DECLARE

 private:
  static inline std::atomic<bool> is_ruined_ = false;
};

// The status of a call.
#define BERTH_CUDA(api, name, ...) (api).Check((api).name(__VA_ARGS__), "cu" #name)

}  // namespace berth::cuda

#endif  // BERTH_DRIVER_SHIM_CUDA_API_H_
