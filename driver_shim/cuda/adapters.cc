#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "absl/strings/str_join.h"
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

class Adapter final : public Card {
 public:
  explicit Adapter(std::shared_ptr<const Api> api) : api_(std::move(api)) {
    fast_kernels = FastKernels::kNative;
    // Its watchdog, where it has one, is for each kernel.
    most_submission_operations = INFINITY;
  }
  // For a card that has left the bus, which CUDA does not know.
  Adapter(const berth_device_info& card, std::unique_ptr<Monitor> monitor) : Adapter(nullptr) {
    info = card;
    monitor_ = std::move(monitor);
    memory_bytes = kGiB;
  }

  absl::StatusOr<std::unique_ptr<gpu::Device>> Open() override {
    if (api_ == nullptr) return gpu::Lost("the GPU has fallen off the bus");
    return OpenDevice(*api_, handle);
  }

  absl::Status Examine(berth_chip_health& health) override {
    absl::Status status = monitor_ != nullptr ? monitor_->Examine(health) : absl::OkStatus();
    if (!status.ok()) is_condemned_ = true;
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
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceGet, &handle, ordinal));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceGetName, info.model, sizeof(info.model), handle));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceGetUuid, &uuid, handle));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceGetPCIBusId, bus.data(), bus.size(), handle));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DeviceTotalMem, &total, handle));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api, DriverGetVersion, &version));
    SetText(info.hardware_id, gpu::HardwareIdOf(std::bit_cast<std::array<uint8_t, 16>>(uuid)));
    gpu::SetBusAddress(bus.data(), info);
    monitor_ = Monitor::Watch(nvml, info);
    // Other programs may have some of it.
    if (monitor_ != nullptr)
      total = std::min<uint64_t>(total, monitor_->FreeBytes().value_or(total));
    memory_bytes = total - std::min<uint64_t>(total / 4, kReservedBytes + total / 64);
    tuning.busy_groups = 4 * Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    SetText(info.firmware_version, absl::StrCat("CUDA ", version / 1000, ".", version % 1000 / 10,
                                                monitor_ != nullptr ? "" : ", without NVML"));
    return 10 * Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
               Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) >=
           kLeastCapability;
  }

 private:
  int Attribute(CUdevice_attribute attribute) const {
    int value = 0;
    api_->DeviceGetAttribute(&value, attribute, handle);
    return value;
  }

  const std::shared_ptr<const Api> api_;
  std::unique_ptr<Monitor> monitor_;
  std::atomic<bool> is_condemned_ = false;
};

// CUDA does not start if any card that it can see is broken, and it keeps each that it sees open.
// It reads this variable once, as it starts.
constexpr const char* kVisibleDevices = "CUDA_VISIBLE_DEVICES";

// Hides the cards that are not wanted or have left the bus, and returns the wanted ones that have.
gpu::Adapters HideCards(std::span<const berth_device_info> wanted, const std::string& nvml) {
  gpu::Adapters lost;
  std::optional<std::vector<std::string>> visible;
  if (wanted.empty() && std::getenv(kVisibleDevices) == nullptr) visible = SurvivingCards(nvml);
  if (!wanted.empty()) visible.emplace();
  for (const berth_device_info& card : wanted) {
    std::unique_ptr<Monitor> monitor = Monitor::Watch(nvml, card);
    if (monitor != nullptr && monitor->is_off_the_bus()) {
      lost.push_back(std::make_unique<Adapter>(card, std::move(monitor)));
    } else {
      visible->push_back(UuidOf(card, monitor != nullptr && monitor->is_mig_instance()));
    }
  }
  if (visible) setenv(kVisibleDevices, absl::StrJoin(*visible, ",").c_str(), /*replace=*/1);
  return lost;
}

// Puts each card into the first group in which it and all others can reach each other's memory.
void LinkCards(const Api& api, std::span<Card* const> cards) {
  const auto reaches = [&](const Card* from, const Card* to) {
    int can = 0;
    return api.DeviceCanAccessPeer(&can, from->handle, to->handle) == CUDA_SUCCESS && can != 0;
  };
  std::vector<std::vector<Card*>> groups;
  for (Card* card : cards) {
    const auto is_peer = [&](const Card* other) {
      return reaches(card, other) && reaches(other, card);
    };
    const auto group = std::ranges::find_if(groups, [&](const std::vector<Card*>& members) {
      return members.size() < gpu::kMostLinkedChips && std::ranges::all_of(members, is_peer);
    });
    (group != groups.end() ? *group : groups.emplace_back()).push_back(card);
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    for (Card* card : groups[i]) {
      card->tuning.has_links = true;
      if (groups[i].size() > 1) card->link_group = static_cast<int32_t>(i);
    }
  }
}

absl::StatusOr<gpu::Adapters> Find(gpu::Settings& settings) {
  const std::string library = settings.Text("library", "libcuda.so.1");
  const std::string nvml = settings.Text("nvml_library", "libnvidia-ml.so.1");
  const bool has_links = settings.Flag("links");
  BERTH_RETURN_IF_ERROR(settings.Check());
  gpu::Adapters adapters = HideCards(settings.wanted_devices(), nvml);
  if (!adapters.empty() && adapters.size() == settings.wanted_devices().size()) return adapters;
  BERTH_ASSIGN_OR_RETURN(const auto api, Api::Load(library));
  int count = 0;
  BERTH_RETURN_IF_ERROR(BERTH_CUDA(*api, DeviceGetCount, &count));
  std::vector<Card*> cards;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    auto adapter = std::make_unique<Adapter>(api);
    BERTH_ASSIGN_OR_RETURN(const bool is_usable, adapter->Survey(ordinal, nvml));
    if (!is_usable) continue;
    cards.push_back(adapter.get());
    adapters.push_back(std::move(adapter));
  }
  if (cards.empty())
    return absl::UnavailableError("CUDA has no GPU of compute capability 7.5 or later");
  if (has_links) LinkCards(*api, cards);
  return adapters;
}

}  // namespace
}  // namespace berth::cuda

const berth::gpu::Backend berth::gpu::kBackend = {"cuda", berth::cuda::Find};

const berth_driver_api* berth_get_driver_api() { return berth::gpu::PluginApi(); }
