#include "driver_shim/cuda/nvml.h"

#include <nvml.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "driver_shim/gpu/device.h"
#include "driver_shim/gpu/system.h"

namespace berth::cuda {
namespace {

// Some program's own faults, on a GPU that is well. If it was this one, CUDA says so too.
constexpr std::array<uint64_t, 6> kApplicationXids = {13, 31, 43, 45, 68, 109};

// clang-format off
#define BERTH_NVML_CALLS(X) \
  X(nvmlInit_v2) X(nvmlShutdown) \
  X(nvmlDeviceGetHandleByPciBusId_v2) X(nvmlDeviceGetTemperatureV) \
  X(nvmlDeviceGetTotalEccErrors) X(nvmlDeviceGetSupportedEventTypes) \
  X(nvmlDeviceRegisterEvents) X(nvmlEventSetCreate) \
  X(nvmlEventSetFree) X(nvmlEventSetWait_v2)
// clang-format on

class NvmlMonitor final : public Monitor {
 public:
  ~NvmlMonitor() override {
    if (events_ != nullptr) nvmlEventSetFree(events_);
    if (is_started_) nvmlShutdown();
  }

  bool Start(gpu::Library& library, const std::string& bus_address) {
#define BERTH_FIND(name) library.Find(#name, name);
    BERTH_NVML_CALLS(BERTH_FIND)
    is_started_ = library.status().ok() && nvmlInit_v2() == NVML_SUCCESS;
    if (!is_started_ ||
        nvmlDeviceGetHandleByPciBusId_v2(bus_address.c_str(), &device_) != NVML_SUCCESS)
      return false;
    Count supported = 0;
    nvmlDeviceGetSupportedEventTypes(device_, &supported);
    if ((supported & nvmlEventTypeXidCriticalError) != 0 &&
        nvmlEventSetCreate(&events_) == NVML_SUCCESS)
      nvmlDeviceRegisterEvents(device_, nvmlEventTypeXidCriticalError, events_);
    return true;
  }

  absl::Status Examine(berth_chip_health& health) override {
    nvmlTemperature_t sensor = {.version = nvmlTemperature_v1, .sensorType = NVML_TEMPERATURE_GPU};
    const nvmlReturn_t result = nvmlDeviceGetTemperatureV(device_, &sensor);
    if (result == NVML_ERROR_GPU_IS_LOST) return gpu::Lost("the GPU has fallen off the bus");
    if (result == NVML_SUCCESS) health.temperature_celsius = std::max(sensor.temperature, 0);
    health.corrected_memory_errors = Errors(NVML_MEMORY_ERROR_TYPE_CORRECTED);
    health.uncorrected_memory_errors = Errors(NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
    for (nvmlEventData_t event;
         events_ != nullptr && nvmlEventSetWait_v2(events_, &event, 0) == NVML_SUCCESS;) {
      if (std::ranges::count(kApplicationXids, event.eventData) == 0)
        return gpu::Lost(absl::StrCat("the GPU reported Xid ", event.eventData));
    }
    return absl::OkStatus();
  }

 private:
  using Count = unsigned long long;  // NOLINT(google-runtime-int): it is NVML's.

  // 0 on a card without ECC.
  uint64_t Errors(nvmlMemoryErrorType_t type) const {
    Count count = 0;
    return nvmlDeviceGetTotalEccErrors(device_, type, NVML_VOLATILE_ECC, &count) == NVML_SUCCESS
               ? count
               : 0;
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define BERTH_DECLARE(name) decltype(&::name) name = nullptr;
  BERTH_NVML_CALLS(BERTH_DECLARE)
  bool is_started_ = false;
  nvmlDevice_t device_ = nullptr;
  nvmlEventSet_t events_ = nullptr;
};

}  // namespace

std::unique_ptr<Monitor> Monitor::Watch(const std::string& library,
                                        const std::string& bus_address) {
  absl::StatusOr<gpu::Library> opened = gpu::Library::Open(library, "NVIDIA's driver");
  auto monitor = std::make_unique<NvmlMonitor>();
  return opened.ok() && monitor->Start(*opened, bus_address) ? std::move(monitor) : nullptr;
}

}  // namespace berth::cuda
