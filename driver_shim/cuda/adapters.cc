#include <bit>

#include "base/byte_size.h"
#include "base/status.h"
#include "driver_shim/cuda/device.h"
#include "driver_shim/cuda/nvml.h"
#include "driver_shim/gpu/plugin.h"

namespace berth::cuda {
namespace {

constexpr int kLeastCapability = 75;
// For the context, the kernels' code and the graphs.
constexpr uint64_t kReservedBytes = kGiB;

class Adapter final : public gpu::Adapter {
 public:
  explicit Adapter(std::shared_ptr<const Api> api) : api_(std::move(api)) {}

  absl::StatusOr<std::unique_ptr<gpu::Device>> Open() override {
    return OpenDevice(*api_, handle_);
  }

  absl::Status Examine(berth_chip_health& health) override {
    absl::Status status = monitor_ != nullptr ? monitor_->Examine(health) : absl::OkStatus();
    is_condemned_ = is_condemned_ || !status.ok();
    return status;
  }

  bool needs_new_process() const override { return is_condemned_ || Api::is_ruined(); }

  // Returns whether it is new enough.
  absl::StatusOr<bool> Survey(int ordinal, const std::string& nvml) {
    const Api& api = *api_;
    std::array<char, 32> bus{};
    CUuuid uuid;
    size_t total = 0;
    int version = 0;
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceGet, &handle_, ordinal));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceGetName, info.model, sizeof(info.model), handle_));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceGetUuid, &uuid, handle_));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceGetPCIBusId, bus.data(), bus.size(), handle_));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceTotalMem, &total, handle_));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DriverGetVersion, &version));
    SetText(info.hardware_id, gpu::HardwareIdOf(std::bit_cast<std::array<uint8_t, 16>>(uuid)));
    gpu::SetBusAddress(bus.data(), info);
    memory_bytes = total - std::min<uint64_t>(total / 4, kReservedBytes + total / 64);
    tuning.busy_groups = 4 * Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    monitor_ = Monitor::Watch(nvml, bus.data());
    SetText(info.firmware_version, absl::StrCat("CUDA ", version / 1000, ".", version % 1000 / 10,
                                                monitor_ != nullptr ? "" : ", without NVML"));
    return 10 * Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
               Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) >=
           kLeastCapability;
  }

 private:
  int Attribute(CUdevice_attribute attribute) const {
    int value = 0;
    api_->DeviceGetAttribute(&value, attribute, handle_);
    return value;
  }

  const std::shared_ptr<const Api> api_;
  CUdevice handle_ = 0;
  std::unique_ptr<Monitor> monitor_;
  bool is_condemned_ = false;
};

absl::StatusOr<gpu::Adapters> Find(gpu::Settings& settings) {
  const std::string library = settings.Text("library", "libcuda.so.1");
  const std::string nvml = settings.Text("nvml_library", "libnvidia-ml.so.1");
  BERTH_RETURN_IF_ERROR(settings.Check());
  BERTH_ASSIGN_OR_RETURN(const auto api, Api::Load(library));
  int count = 0;
  BERTH_RETURN_IF_ERROR(BERTH_CUDA(*api, DeviceGetCount, &count));
  gpu::Adapters adapters;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    auto adapter = std::make_unique<Adapter>(api);
    BERTH_ASSIGN_OR_RETURN(const bool is_usable, adapter->Survey(ordinal, nvml));
    if (is_usable) adapters.push_back(std::move(adapter));
  }
  if (adapters.empty())
    return absl::UnavailableError("CUDA has no GPU of compute capability 7.5 or later");
  return adapters;
}

}  // namespace
}  // namespace berth::cuda

const berth::gpu::Backend berth::gpu::kBackend = {"cuda", berth::cuda::Find};

const berth_driver_api* berth_get_driver_api() { return berth::gpu::PluginApi(); }
