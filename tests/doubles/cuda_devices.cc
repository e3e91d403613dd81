// The CUDA double's entry point, and its calls that need no context.

#include <cudaTypedefs.h>

#include <algorithm>
#include <cstring>

#include "tests/doubles/cuda_state.h"

namespace berth::doubles::cuda {
namespace {

CUresult Init(unsigned /*flags*/) {
  const std::lock_guard lock(state.mutex);
  if (state.is_initialized) return CUDA_SUCCESS;
  const char* wanted = std::getenv("CUDA_VISIBLE_DEVICES");
  state.visible.clear();
  // Backwards, since CUDA's order is not that of the bus.
  for (int card = CardCount(); card-- > 0;) {
    if (wanted != nullptr && std::strstr(wanted, UuidOf(card).c_str()) == nullptr) continue;
    if (IsOffBus(card)) return CUDA_ERROR_UNKNOWN;
    HoldCard(card);
    state.visible.push_back(card);
  }
  state.is_initialized = !state.visible.empty();
  return state.is_initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

int Version() { return Peek("cuda_version").value_or(CUDA_VERSION); }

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
  for (Context& other : state.contexts) other.peers.erase(&context);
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
      CALL(DriverGetVersion, 2020, [](int* version) { *version = Version(); }),
      CALL(DeviceGetCount, 2000,
           [](int* count) { *count = static_cast<int>(state.visible.size()); }),
      CALL(DeviceGet, 2000, [](CUdevice* device, int ordinal) { *device = ordinal; }),
      CALL(DeviceGetName, 2000,
           [](char* name, int size, CUdevice) {
             (void)std::snprintf(name, size, "test double, not a GPU");
           }),
      CALL(DeviceGetUuid, 11040,
           [](CUuuid* uuid, CUdevice device) {
             std::memset(uuid, 0xD0 + state.visible.at(device), sizeof(*uuid));
           }),
      CALL(DeviceGetPCIBusId, 4010,
           [](char* id, int size, CUdevice device) {
             (void)std::snprintf(id, size, "%s", BusAddressOf(state.visible.at(device)).c_str());
           }),
      CALL(DeviceGetAttribute, 2000,
           [](int* value, CUdevice_attribute which, CUdevice) { *value = Attribute(which); }),
      CALL(DeviceTotalMem, 3020, [](size_t* bytes, CUdevice) { *bytes = kCardBytes; }),
      CALL(DevicePrimaryCtxRetain, 7000,
           [](CUcontext* handle, CUdevice device) {
             if (state.sticky != CUDA_SUCCESS) return state.sticky;
             ++state.contexts.at(device).retains;
             state.contexts.at(device).card = state.visible.at(device);
             *handle = reinterpret_cast<CUcontext>(&state.contexts.at(device));
             return CUDA_SUCCESS;
           }),
      CALL(DevicePrimaryCtxRelease, 11000, [](CUdevice device) { Release(device); }),
      CALL(DeviceCanAccessPeer, 4000,
           [](int* can, CUdevice device, CUdevice peer) {
             *can = AreLinked(state.visible.at(device), state.visible.at(peer)) ? 1 : 0;
           }),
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
  if (cudaVersion > cuda::Version()) return CUDA_ERROR_INVALID_VALUE;
  for (const auto& calls : {cuda::DeviceCalls(), cuda::ContextCalls()}) {
    const auto found =
        std::ranges::find(calls, std::string_view(symbol).substr(2), &cuda::Call::name);
    if (found != calls.end() && found->version == cudaVersion) *pfn = found->function;
  }
  return CUDA_SUCCESS;
}
