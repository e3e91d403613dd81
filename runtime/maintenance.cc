#include "runtime/maintenance.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/persistence.h"

namespace berth {
namespace {

constexpr size_t kMaxVirtualDevices = 1024;

}  // namespace

absl::Status Maintenance::CheckMayTake(const VirtualDevice& device, ChipIndex chip) const {
  const std::string& id = node_.fleet.chip(chip).id;
  const auto refuse = [&](const auto&... why) {
    return Error(absl::StatusCode::kFailedPrecondition, id, " is not free: ", why...);
  };
  for (const auto& [name, other] : node_.virtual_devices) {
    if ((device.exclusive || other.exclusive) && std::ranges::count(other.chips, id) > 0)
      return refuse("it belongs to the virtual device ", Quoted(name));
  }
  if (!device.exclusive) return absl::OkStatus();
  for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
    if (deployment->Holds(chip))
      return refuse("it has the model ", Quoted(deployment->request.name));
  }
  for (const Quarantined& entry : node_.quarantine) {
    if (std::ranges::count(entry.reservation.chips, chip) > 0)
      return refuse("it may still be running a job of ", Quoted(entry.model));
  }
  return absl::OkStatus();
}

absl::Status Maintenance::CreateVirtualDevice(const VirtualDevice& device) {
  BERTH_RETURN_IF_ERROR(CheckName("virtual device", device.name));
  if (device.owner.size() > kMaxOwnerBytes || Printable(device.owner) != device.owner) {
    return Invalid("an owner is up to ", kMaxOwnerBytes,
                   " bytes of text without control characters");
  }
  BERTH_ASSIGN_OR_RETURN(const std::vector<ChipIndex> chips, node_.fleet.Find(device.chips));
  if (chips.empty()) return Invalid("a virtual device needs at least one chip");
  uint64_t memory = 0;
  for (const ChipIndex chip : chips) memory += node_.fleet.chip(chip).info().memory_bytes;
  if (device.memory_quota_bytes > memory) {
    return Invalid("the quota of ", FormatBytes(device.memory_quota_bytes), " is more than the ",
                   FormatBytes(memory), " that its chips have");
  }

  const std::lock_guard control(node_.control);
  if (node_.virtual_devices.contains(device.name)) {
    return Error(absl::StatusCode::kAlreadyExists, "a virtual device called ", Quoted(device.name),
                 " already exists");
  }
  if (node_.virtual_devices.size() >= kMaxVirtualDevices) {
    return Error(absl::StatusCode::kResourceExhausted, "the limit is ", kMaxVirtualDevices,
                 " virtual devices");
  }
  for (const ChipIndex chip : chips) BERTH_RETURN_IF_ERROR(CheckMayTake(device, chip));
  node_.Update([&] { node_.virtual_devices[device.name] = device; });
  if (const absl::Status status = SaveState(node_); !status.ok()) {
    node_.Update([&] { node_.virtual_devices.erase(device.name); });
    return status;
  }
  node_.events.Note("vdevice_created", device.name, "it has " + absl::StrJoin(device.chips, ","));
  reconciler_.SaveOrWarn();
  return absl::OkStatus();
}

absl::Status Maintenance::NamePod(const std::string& virtual_device, const std::string& pod) {
  const std::lock_guard control(node_.control);
  const auto found = node_.virtual_devices.find(virtual_device);
  if (found == node_.virtual_devices.end()) {
    return Error(absl::StatusCode::kNotFound, "there is no virtual device ",
                 Quoted(virtual_device));
  }
  node_.Update([&] { found->second.pod = Printable(pod); });
  node_.events.Note("vdevice_named", virtual_device, "it belongs to the pod " + pod);
  reconciler_.SaveOrWarn();
  return absl::OkStatus();
}

absl::Status Maintenance::DeleteVirtualDevice(const std::string& name) {
  const std::lock_guard control(node_.control);
  if (!node_.virtual_devices.contains(name)) {
    return Error(absl::StatusCode::kNotFound, "there is no virtual device ", Quoted(name));
  }
  for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
    if (deployment->request.virtual_device != name) continue;
    return Error(absl::StatusCode::kFailedPrecondition, "the virtual device ", Quoted(name),
                 " has the model ", Quoted(deployment->request.name), ". Unload that first.");
  }
  const VirtualDevice device = node_.virtual_devices[name];
  node_.Update([&] { node_.virtual_devices.erase(name); });
  if (const absl::Status status = SaveState(node_); !status.ok()) {
    node_.Update([&] { node_.virtual_devices[name] = device; });
    return status;
  }
  node_.events.Note("vdevice_deleted", name, "it had " + absl::StrJoin(device.chips, ","));
  reconciler_.SaveOrWarn();
  return absl::OkStatus();
}

absl::Status Maintenance::ChangeChips(const std::string& target, std::string_view event,
                                      const std::function<void(ChipStatus&)>& change) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<ChipIndex> chips, node_.fleet.FindTarget(target));
  const std::vector<ChipStatus> before = node_.chips;
  node_.Update([&] {
    for (const ChipIndex chip : chips) change(node_.chips[chip]);
  });
  if (const absl::Status status = SaveState(node_); !status.ok()) {
    node_.Update([&] { std::ranges::copy(before, node_.chips.begin()); });
    return status;
  }
  for (const ChipIndex chip : chips)
    node_.events.Note(event, node_.fleet.chip(chip).id, "an operator asked for it");
  reconciler_.SaveOrWarn();
  return absl::OkStatus();
}

absl::Status Maintenance::Cordon(const std::string& target) {
  const std::lock_guard control(node_.control);
  return ChangeChips(target, "chip_cordoned", [](ChipStatus& chip) { chip.cordoned = true; });
}

absl::Status Maintenance::Drain(const std::string& target) {
  std::vector<std::string> names;
  {
    const std::lock_guard control(node_.control);
    BERTH_RETURN_IF_ERROR(ChangeChips(
        target, "chip_drained", [](ChipStatus& chip) { chip.cordoned = chip.drained = true; }));
    for (const auto& [name, model] : node_.models) names.push_back(name);
  }
  for (const std::string& name : names) models_.Evacuate(name);
  const std::lock_guard control(node_.control);
  reconciler_.Reconcile();  // For the helpers.
  return absl::OkStatus();
}

absl::Status Maintenance::Uncordon(const std::string& target) {
  const std::lock_guard control(node_.control);
  BERTH_RETURN_IF_ERROR(ChangeChips(
      target, "chip_uncordoned", [](ChipStatus& chip) { chip.cordoned = chip.drained = false; }));
  reconciler_.ReviveAll();
  reconciler_.Reconcile();
  return absl::OkStatus();
}

absl::Status Maintenance::Reset(const std::string& target) {
  BERTH_ASSIGN_OR_RETURN(std::vector<ChipIndex> chips, node_.fleet.FindTarget(target));
  // A domain is reset as one, so all of it gets another chance.
  for (const ChipIndex chip : node_.fleet.Reach(chips[0], BERTH_RESET_DOMAIN))
    chips.push_back(chip);
  const std::lock_guard control(node_.control);
  for (const ChipIndex chip : chips) {
    node_.Update([&] {
      node_.chips[chip].condition = ChipStatus::Condition::kRecovering;
      node_.budget.Refill(node_.fleet.domain(chip));
    });
    node_.chips[chip].is_free_of_charge = true;
    reconciler_.Suspect(chip, BERTH_RESET_DOMAIN, "an operator asked for a reset");
  }
  reconciler_.Reconcile();
  reconciler_.ReviveAll();
  reconciler_.Reconcile();

  for (const ChipIndex chip : chips) {
    const std::string& id = node_.fleet.chip(chip).id;
    if (node_.chips[chip].condition != ChipStatus::Condition::kHealthy) {
      return Error(absl::StatusCode::kInternal, id,
                   " failed its check after the reset: ", node_.chips[chip].reason,
                   ". See `berth events`.");
    }
    for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
      if (deployment->state == ModelState::kFailed && deployment->executor != nullptr &&
          std::ranges::count(deployment->last_chips, id) > 0) {
        return Error(absl::StatusCode::kInternal, id, " is healthy, but ",
                     Quoted(deployment->request.name),
                     " did not come back: ", deployment->failure.message());
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Maintenance::InjectFault(const std::string& chip, const std::string& kind,
                                      uint32_t after_jobs) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<ChipIndex> found, node_.fleet.Find({&chip, 1}));
  const Chip& target = node_.fleet.chip(found[0]);
  const bool crashes = kind == "driver-crash";
  if (crashes && node_.fleet.Reach(found[0], BERTH_RESET_WORKER).empty()) {
    return Error(
        absl::StatusCode::kFailedPrecondition, "the driver of ", chip,
        " runs inside the server, which its crash would end. Add isolate=true to its spec.");
  }
  const absl::Status status = target.driver->InjectFault(target.index, kind, after_jobs);
  // A worker that crashes at once cannot answer.
  if (!crashes || ToAbi(status) != BERTH_DEVICE_LOST) BERTH_RETURN_IF_ERROR(status);
  node_.events.Warn("fault_injected", chip, absl::StrCat(kind, ", after ", after_jobs, " jobs"));
  node_.ReportFault();
  return absl::OkStatus();
}

}  // namespace berth
