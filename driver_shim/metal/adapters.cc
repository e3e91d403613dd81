#include "base/status.h"
#include "driver_shim/gpu/plugin.h"
#include "driver_shim/metal/device.h"

namespace berth::metal {
namespace {

constexpr Integer kFamilyMetal3 = 5001;

class Adapter final : public gpu::Adapter {
 public:
  explicit Adapter(Id handle) : handle_(Send<Id>(handle, "retain")) {
    SetText(info.model, FromString(Send<Id>(handle, "name")));
    SetText(info.hardware_id, absl::StrCat("metal-", Send<uint64_t>(handle, "registryID")));
    SetText(info.firmware_version, "Metal 3");
    memory_bytes = Send<uint64_t>(handle, "recommendedMaxWorkingSetSize");
    max_allocation_bytes = Send<Integer>(handle, "maxBufferLength");
    tuning.busy_groups = 256;
  }

  absl::StatusOr<std::unique_ptr<gpu::Device>> Open() override { return OpenDevice(handle_.get()); }
  bool needs_new_process() const override { return IsAccessRevoked(); }

 private:
  const Owned handle_;
};

absl::StatusOr<gpu::Adapters> Find(gpu::Settings& settings) {
  const std::string library =
      settings.Text("library", "/System/Library/Frameworks/Metal.framework/Metal");
  BERTH_RETURN_IF_ERROR(settings.Check());
  BERTH_RETURN_IF_ERROR(Runtime::Load(library));
  if (TheRuntime().find_class("MTLResidencySetDescriptor") == nullptr)
    return absl::UnavailableError("the driver needs macOS 15, for its residency sets");
  const Pool pool;
  const Owned all(TheRuntime().copy_all_devices());
  gpu::Adapters adapters;
  for (Integer i = 0; i < Send<Integer>(all.get(), "count"); ++i) {
    Id handle = Send<Id>(all.get(), "objectAtIndex:", i);
    if (Send<bool>(handle, "hasUnifiedMemory") &&
        Send<bool>(handle, "supportsFamily:", kFamilyMetal3))
      adapters.push_back(std::make_unique<Adapter>(handle));
  }
  if (adapters.empty()) return absl::UnavailableError("no GPU has both Metal 3 and unified memory");
  return adapters;
}

}  // namespace
}  // namespace berth::metal

const berth::gpu::Backend berth::gpu::kBackend = {"metal", berth::metal::Find};

const berth_driver_api* berth_get_driver_api() { return berth::gpu::PluginApi(); }
