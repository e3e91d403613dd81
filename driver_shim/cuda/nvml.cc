#include "driver_shim/cuda/nvml.h"

#include <nvml.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "driver_shim/cuda/xids.h"
#include "driver_shim/gpu/device.h"
#include "driver_shim/gpu/system.h"

namespace berth::cuda {
namespace {

// In an event, for one that concerns the whole card.
constexpr unsigned kNoInstance = 0xFFFFFFFF;

// clang-format off
#define BERTH_NVML_CALLS(X) \
  X(nvmlInit_v2) X(nvmlShutdown) \
  X(nvmlDeviceGetCount_v2) X(nvmlDeviceGetHandleByIndex_v2) \
  X(nvmlDeviceGetUUID) X(nvmlDeviceGetHandleByUUID) \
  X(nvmlDeviceGetHandleByPciBusId_v2) X(nvmlDeviceGetTemperature) \
  X(nvmlDeviceGetMigMode) X(nvmlDeviceGetGpuInstanceId) \
  X(nvmlDeviceGetMemoryInfo) X(nvmlDeviceGetFieldValues) \
  X(nvmlDeviceGetTotalEccErrors) X(nvmlDeviceGetSupportedEventTypes) \
  X(nvmlDeviceRegisterEvents) X(nvmlEventSetCreate) \
  X(nvmlEventSetFree) X(nvmlEventSetWait_v2)
// clang-format on

// The library's calls. One that an older library lacks gives an error, and the rest still work.
class Nvml {
 public:
  explicit Nvml(const std::string& path) {
    absl::StatusOr<gpu::Library> library = gpu::Library::Open(path, "NVIDIA's driver");
    if (!library.ok()) return;
#define BERTH_FIND(name)      \
  library->Find(#name, name); \
  if ((name) == nullptr) (name) = [](auto...) { return NVML_ERROR_FUNCTION_NOT_FOUND; };
    BERTH_NVML_CALLS(BERTH_FIND)
    is_started_ = nvmlInit_v2() == NVML_SUCCESS;
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() {
    if (is_started_) nvmlShutdown();
  }

  // Nothing may be called otherwise.
  bool is_started() const { return is_started_; }

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define BERTH_DECLARE(name) decltype(&::name) name = nullptr;
  BERTH_NVML_CALLS(BERTH_DECLARE)

 private:
  bool is_started_ = false;
};

// Looking up a card that has left the bus gives either.
bool IsGone(nvmlReturn_t result) {
  return result == NVML_ERROR_GPU_IS_LOST || result == NVML_ERROR_UNKNOWN;
}

class NvmlMonitor final : public Monitor {
 public:
  NvmlMonitor(const std::string& library, const berth_device_info& card)
      : nvml_(library), bus_address_(GetText(card.bus_address)) {}
  ~NvmlMonitor() override {
    if (events_ != nullptr) nvml_.nvmlEventSetFree(events_);
  }

  bool Start(const berth_device_info& card) {
    if (!nvml_.is_started()) return false;
    // A search by UUID would open other cards too.
    const nvmlReturn_t found = nvml_.nvmlDeviceGetHandleByPciBusId_v2(bus_address_.c_str(), &card_);
    if (IsGone(found)) NoteLoss();
    if (found != NVML_SUCCESS) return is_off_the_bus_;
    own_ = card_;
    unsigned mode = 0;
    unsigned next_mode = 0;
    if (nvml_.nvmlDeviceGetMigMode(card_, &mode, &next_mode) == NVML_SUCCESS &&
        mode == NVML_DEVICE_MIG_ENABLE &&
        nvml_.nvmlDeviceGetHandleByUUID(UuidOf(card, true).c_str(), &own_) == NVML_SUCCESS)
      nvml_.nvmlDeviceGetGpuInstanceId(own_, &instance_);
    Count supported = 0;
    nvml_.nvmlDeviceGetSupportedEventTypes(card_, &supported);
    if ((supported & nvmlEventTypeXidCriticalError) != 0 &&
        nvml_.nvmlEventSetCreate(&events_) == NVML_SUCCESS)
      nvml_.nvmlDeviceRegisterEvents(card_, nvmlEventTypeXidCriticalError, events_);
    return true;
  }

  bool is_off_the_bus() const override { return is_off_the_bus_; }
  bool is_mig_instance() const override { return instance_ != kNoInstance; }

  std::optional<uint64_t> FreeBytes() const override {
    nvmlMemory_t memory = {};
    if (is_off_the_bus_ || nvml_.nvmlDeviceGetMemoryInfo(own_, &memory) != NVML_SUCCESS)
      return std::nullopt;
    return memory.free;
  }

  absl::Status Examine(berth_chip_health& health) override {
    if (!is_off_the_bus_) {
      ReadEvents(health);
      ReadRecoveryAction();
      ReadSensors(health);
    }
    if (remedy_ == Remedy::kGpuReset)
      SetText(health.advice,
              absl::StrCat("Reset the card with `nvidia-smi -r -i ", bus_address_, "`."));
    if (remedy_ == Remedy::kReboot) SetText(health.advice, "Reboot the host.");
    return remedy_ >= Remedy::kNewWorker ? gpu::Lost(cause_) : absl::OkStatus();
  }

 private:
  using Count = unsigned long long;  // NOLINT(google-runtime-int): it is NVML's.

  // The worst stays.
  void Demand(Remedy remedy, std::string cause) {
    if (remedy <= remedy_) return;
    remedy_ = remedy;
    cause_ = std::move(cause);
  }

  void NoteLoss() {
    is_off_the_bus_ = true;
    Demand(Remedy::kReboot, "the GPU has fallen off the bus");
  }

  void ReadEvents(berth_chip_health& health) {
    for (nvmlEventData_t event;
         events_ != nullptr && nvml_.nvmlEventSetWait_v2(events_, &event, 0) == NVML_SUCCESS;) {
      // The instances of a card share its events.
      if (is_mig_instance() && event.gpuInstanceId != kNoInstance &&
          event.gpuInstanceId != instance_)
        continue;
      const Remedy remedy = RemedyForXid(event.eventData);
      if (remedy == Remedy::kNote)
        SetText(health.note,
                absl::StrCat("The GPU reported Xid ", event.eventData, ", which needs no action."));
      Demand(remedy, absl::StrCat("the GPU reported Xid ", event.eventData));
    }
  }

  // Unlike an Xid, this is still there for a later process. Drivers before 570 lack it.
  void ReadRecoveryAction() {
    nvmlFieldValue_t field = {.fieldId = NVML_FI_DEV_GET_GPU_RECOVERY_ACTION};
    if (nvml_.nvmlDeviceGetFieldValues(card_, 1, &field) != NVML_SUCCESS ||
        field.nvmlReturn != NVML_SUCCESS || field.value.uiVal == NVML_GPU_RECOVERY_ACTION_NONE)
      return;
    if (field.value.uiVal == NVML_GPU_RECOVERY_ACTION_NODE_REBOOT) {
      Demand(Remedy::kReboot, "NVIDIA's driver asks for a reboot");
    } else {
      Demand(Remedy::kGpuReset, "NVIDIA's driver asks for a reset of the GPU");
    }
  }

  void ReadSensors(berth_chip_health& health) {
    unsigned celsius = 0;
    if (nvml_.nvmlDeviceGetTemperature(card_, NVML_TEMPERATURE_GPU, &celsius) ==
        NVML_ERROR_GPU_IS_LOST)
      return NoteLoss();
    health.temperature_celsius = celsius;
    health.corrected_memory_errors = Errors(NVML_MEMORY_ERROR_TYPE_CORRECTED);
    health.uncorrected_memory_errors = Errors(NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
  }

  // 0 on a card without ECC.
  uint64_t Errors(nvmlMemoryErrorType_t type) const {
    Count count = 0;
    return nvml_.nvmlDeviceGetTotalEccErrors(card_, type, NVML_VOLATILE_ECC, &count) == NVML_SUCCESS
               ? count
               : 0;
  }

  const Nvml nvml_;
  const std::string bus_address_;
  nvmlDevice_t card_ = nullptr;
  nvmlDevice_t own_ = nullptr;  // The card, or its instance.
  unsigned instance_ = kNoInstance;
  nvmlEventSet_t events_ = nullptr;
  bool is_off_the_bus_ = false;
  Remedy remedy_ = Remedy::kNone;
  std::string cause_;
};

}  // namespace

std::unique_ptr<Monitor> Monitor::Watch(const std::string& library, const berth_device_info& card) {
  auto monitor = std::make_unique<NvmlMonitor>(library, card);
  return monitor->Start(card) ? std::move(monitor) : nullptr;
}

std::optional<std::vector<std::string>> SurvivingCards(const std::string& library) {
  const Nvml nvml(library);
  unsigned count = 0;
  if (!nvml.is_started() || nvml.nvmlDeviceGetCount_v2(&count) != NVML_SUCCESS) return std::nullopt;
  std::vector<std::string> uuids;
  for (unsigned i = 0; i < count; ++i) {
    nvmlDevice_t card = nullptr;
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> uuid{};
    if (nvml.nvmlDeviceGetHandleByIndex_v2(i, &card) == NVML_SUCCESS &&
        nvml.nvmlDeviceGetUUID(card, uuid.data(), uuid.size()) == NVML_SUCCESS)
      uuids.emplace_back(uuid.data());
  }
  return uuids.size() < count ? std::optional(uuids) : std::nullopt;
}

std::string UuidOf(const berth_device_info& card, bool is_mig_instance) {
  std::string uuid = GetText(card.hardware_id);
  for (const size_t dash : {12, 17, 22, 27}) uuid.insert(std::min(dash, uuid.size()), "-");
  return uuid.replace(0, 3, is_mig_instance ? "MIG" : "GPU");
}

}  // namespace berth::cuda
