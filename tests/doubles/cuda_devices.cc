// The CUDA double's entry point, and its calls that need no context.

#include <cudaTypedefs.h>

#include <algorithm>
#include <cstring>

#include "tests/doubles/cuda_state.h"

namespace berth::doubles::cuda {
namespace {

CUresult Init(unsigned /*flags*/) {
  const std::lock_guard lock(state.mutex);
  state.is_initialized = true;
  return CUDA_SUCCESS;
}

CUresult ErrorName(CUresult result, const char** name) {
  *name = result == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void Release(CUdevice device) {
  Context& context = state.contexts.at(device);
  if (context.retains == 0) Refuse(CUDA_ERROR_INVALID_CONTEXT, "a context is released too often");
  if (--context.retains > 0) return;
  const size_t left = std::erase_if(
      state.objects, [&](const auto& entry) { return entry.second->context == &context; });
  if (left > 0 && state.sticky == CUDA_SUCCESS) Violation("objects outlive their context");
  context = {};
}

int Attribute(CUdevice_attribute attribute) {
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return 4;
  return attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8 : 0;
}

#define CALL(name, version, ...) \
  {#name, version, Wrap<PFN_cu##name##_v##version, false>(__VA_ARGS__)}

std::vector<Call> DeviceCalls() {
  return {
      {"Init", 2000, reinterpret_cast<void*>(Init)},
      {"GetErrorName", 6000, reinterpret_cast<void*>(ErrorName)},
      CALL(DriverGetVersion, 2020, [](int* version) { *version = CUDA_VERSION; }),
      CALL(DeviceGetCount, 2000, [](int* count) { *count = kGpus; }),
      CALL(DeviceGet, 2000, [](CUdevice* device, int ordinal) { *device = ordinal; }),
      CALL(DeviceGetName, 2000,
           [](char* name, int size, CUdevice) {
             (void)std::snprintf(name, size, "test double, not a GPU");
           }),
      CALL(DeviceGetUuid, 11040,
           [](CUuuid* uuid, CUdevice device) { std::memset(uuid, 0xD0 + device, sizeof(*uuid)); }),
      CALL(DeviceGetPCIBusId, 4010,
           [](char* id, int size, CUdevice device) {
             (void)std::snprintf(id, size, "FFFF:0%d:00.0", device);
           }),
      CALL(DeviceGetAttribute, 2000,
           [](int* value, CUdevice_attribute which, CUdevice) { *value = Attribute(which); }),
      CALL(DeviceTotalMem, 3020, [](size_t* bytes, CUdevice) { *bytes = kGpuBytes; }),
      CALL(DevicePrimaryCtxRetain, 7000,
           [](CUcontext* handle, CUdevice device) {
             if (state.sticky != CUDA_SUCCESS) return state.sticky;
             ++state.contexts.at(device).retains;
             *handle = reinterpret_cast<CUcontext>(&state.contexts.at(device));
             return CUDA_SUCCESS;
           }),
      CALL(DevicePrimaryCtxRelease, 11000, [](CUdevice device) { Release(device); }),
      CALL(CtxSetCurrent, 4000,
           [](CUcontext handle) { current = reinterpret_cast<Context*>(handle); }),
  };
}

}  // namespace
}  // namespace berth::doubles::cuda

// It has one version of each call. To a newer one, the real library may give another signature.
CUresult cuGetProcAddress(const char* symbol, void** pfn, int cudaVersion, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*symbolStatus*/) {
  namespace cuda = berth::doubles::cuda;
  *pfn = nullptr;
  if (cudaVersion > CUDA_VERSION) return CUDA_ERROR_INVALID_VALUE;
  for (const auto& calls : {cuda::DeviceCalls(), cuda::ContextCalls()}) {
    const auto found =
        std::ranges::find(calls, std::string_view(symbol).substr(2), &cuda::Call::name);
    if (found != calls.end() && found->version == cudaVersion) *pfn = found->function;
  }
  return CUDA_SUCCESS;
}
