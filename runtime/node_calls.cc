// The control calls for virtual devices and chips.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/changes.h"
#include "runtime/control_calls.h"
#include "runtime/state_conversions.h"

namespace berth {
namespace {

using control::Instant;
using control::ModelVersion;
using control::NodeState;
using control::VersionId;
using Condition = control::ChipStatus::Condition;

absl::Status Store(StateWriter& writer, const VirtualDevice& device) {
  state::Change change;
  *change.add_virtual_devices() = ToStored(device);
  return writer.Save(change);
}

// Memory that is stuck on a sick chip has left its quota, and is not waited for.
bool IsCleared(const NodeState& node, const Chips& chips) {
  if (std::ranges::none_of(chips,
                           [&](ChipIndex chip) { return node.chips()[chip].cordon.drained; }))
    return true;
  return std::ranges::none_of(node.ledger().entries(), [&](const control::Ledger::Entry& entry) {
    return entry.counts_against_quota && control::Overlap(entry.chips, chips);
  });
}

absl::Status CheckAfterReset(const NodeState& node, const Chips& chips) {
  for (const ChipIndex chip : chips) {
    const std::string& id = node.topology()[chip].id;
    if (node.chips()[chip].condition == Condition::kFailed) {
      return Error(absl::StatusCode::kInternal, id,
                   " failed its check after the reset: ", node.chips()[chip].reason,
                   ". See `berth events`.");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckModelsAreBack(const NodeState& node, const Chips& chips, const Scope& scope) {
  for (const auto& [id, version] : node.versions()) {
    if (version.role != ModelVersion::Role::kCurrent || !version.spec.IsIn(scope) ||
        version.ShownState() != ModelState::kFailed)
      continue;
    for (const std::string& chip : node.topology().Ids(chips)) {
      if (std::ranges::count(version.last_chips, chip) == 0) continue;
      return Error(absl::StatusCode::kInternal, chip, " is healthy, but ",
                   Quoted(scope ? version.spec.own_name() : version.spec.name),
                   " did not come back: ", version.failure.message());
    }
  }
  return absl::OkStatus();
}

}  // namespace

void ControlCalls::Note(std::string_view kind, const VirtualDevice& device, std::string message) {
  controller_.events().Publish({.kind = std::string(kind),
                                .subject = device.name,
                                .message = std::move(message),
                                .owner = device.owner});
  controller_.writer().Flush();
}

absl::Status ControlCalls::CreateVirtualDevice(VirtualDevice device) {
  for (auto& [key, value] : device.labels) value = Printable(value);
  const MutexLock lock(change_mutex_);
  absl::Status status;
  // Before it is stored, so that no model takes an exclusive device's chips meanwhile.
  controller_.Change([&](NodeState& node, Servables&, Instant) {
    status = control::CheckNewVirtualDevice(node, device);
    if (status.ok()) node.PutVirtualDevice(device);
  });
  BERTH_RETURN_IF_ERROR(status);
  status = Store(controller_.writer(), device);
  if (status.ok()) {
    controller_.turns().SetWeight(device.name, device.share);
    Note("vdevice_created", device, "it has " + absl::StrJoin(device.chips, ","));
  } else {
    controller_.Change(
        [&](NodeState& node, Servables&, Instant) { node.EraseVirtualDevice(device.name); });
  }
  return status;
}

absl::Status ControlCalls::ChangeVirtualDevice(const VirtualDevice& device) {
  const MutexLock lock(change_mutex_);
  absl::Status status;
  VirtualDevice old;
  // Before it is stored, so that no load takes the memory that it reserves meanwhile.
  controller_.Change([&](NodeState& node, Servables&, Instant) {
    status = control::CheckChangedVirtualDevice(node, device);
    if (!status.ok()) return;
    old = node.virtual_devices().at(device.name);
    node.PutVirtualDevice(device);
  });
  BERTH_RETURN_IF_ERROR(status);
  status = Store(controller_.writer(), device);
  if (status.ok()) {
    controller_.turns().SetWeight(device.name, device.share);
    Note("vdevice_changed", device, "it has " + absl::StrJoin(device.chips, ","));
  } else {
    controller_.Change([&](NodeState& node, Servables&, Instant) { node.PutVirtualDevice(old); });
  }
  return status;
}

absl::Status ControlCalls::SetLabels(const std::string& virtual_device, const Labels& labels) {
  const MutexLock lock(change_mutex_);
  absl::Status status;
  VirtualDevice device;
  controller_.Read([&](const NodeState& node, const Servables&) {
    const auto found = control::FindVirtualDevice(node, virtual_device);
    status = found.status();
    if (found.ok()) device = **found;
  });
  BERTH_RETURN_IF_ERROR(status);
  for (const auto& [key, value] : labels) device.labels[key] = Printable(value);
  BERTH_RETURN_IF_ERROR(Store(controller_.writer(), device));
  controller_.Change([&](NodeState& node, Servables&, Instant) { node.PutVirtualDevice(device); });
  Note("vdevice_named", device,
       "it belongs to the " + absl::StrJoin(labels, ", ", absl::PairFormatter(" ")));
  return absl::OkStatus();
}

absl::Status ControlCalls::DeleteVirtualDevice(const std::string& name) {
  const MutexLock lock(change_mutex_);
  absl::Status status;
  VirtualDevice device;
  controller_.Read([&](const NodeState& node, const Servables&) {
    status = control::CheckUnused(node, name);
    if (status.ok()) device = node.virtual_devices().at(name);
  });
  BERTH_RETURN_IF_ERROR(status);
  state::Change change;
  change.add_removed_virtual_devices(name);
  BERTH_RETURN_IF_ERROR(controller_.writer().Save(change));
  controller_.Change([&](NodeState& node, Servables&, Instant) { node.EraseVirtualDevice(name); });
  controller_.turns().SetWeight(name, 1);
  Note("vdevice_deleted", device, "it had " + absl::StrJoin(device.chips, ","));
  return absl::OkStatus();
}

absl::StatusOr<Chips> ControlCalls::ChangeCordons(
    const std::string& target, std::string_view event,
    const std::function<void(berth::Cordon&)>& change) {
  const control::Topology& topology = controller_.fleet().topology();
  BERTH_ASSIGN_OR_RETURN(Chips chips, topology.FindTarget(target));
  const MutexLock lock(change_mutex_);
  std::vector<berth::Cordon> cordons;
  controller_.Read([&](const NodeState& node, const Servables&) {
    for (const ChipIndex chip : chips) change(cordons.emplace_back(node.chips()[chip].cordon));
  });
  state::Change stored;
  for (size_t i = 0; i < chips.size(); ++i) {
    state::Chip& chip = *stored.add_cordons();
    chip.set_id(topology[chips[i]].id);
    chip.set_cordoned(cordons[i].cordoned);
    chip.set_drained(cordons[i].drained);
  }
  BERTH_RETURN_IF_ERROR(controller_.writer().Save(stored));
  for (const std::string& id : topology.Ids(chips)) {
    controller_.events().Add(
        {.kind = std::string(event), .subject = id, .message = "an operator asked for it"});
  }
  controller_.Change([&](NodeState& node, Servables&, Instant now) {
    for (size_t i = 0; i < chips.size(); ++i) node.SetCordon(chips[i], cordons[i], now);
  });
  controller_.writer().Flush();
  return chips;
}

absl::Status ControlCalls::Cordon(const std::string& target) {
  return ChangeCordons(target, "chip_cordoned", [](berth::Cordon& chip) { chip.cordoned = true; })
      .status();
}

absl::Status ControlCalls::Drain(const std::string& target, const Wait& wait) {
  BERTH_ASSIGN_OR_RETURN(const Chips chips,
                         ChangeCordons(target, "chip_drained", [](berth::Cordon& chip) {
                           chip = {.cordoned = true, .drained = true};
                         }));
  return controller_.Await(wait, "its models had left. The drain goes on",
                           [&](const NodeState& node) { return IsCleared(node, chips); });
}

absl::Status ControlCalls::Uncordon(const std::string& target, const Wait& wait) {
  BERTH_ASSIGN_OR_RETURN(const Chips chips, ChangeCordons(target, "chip_uncordoned",
                                                          [](berth::Cordon& chip) { chip = {}; }));
  std::vector<VersionId> retried;
  controller_.Change([&](NodeState& node, Servables&, Instant) { retried = node.RetryNow(chips); });
  return AwaitRetries(retried, wait);
}

absl::Status ControlCalls::AwaitRetries(const std::vector<VersionId>& versions, const Wait& wait) {
  return controller_.Await(wait, "its models were back", [&](const NodeState& node) {
    return std::ranges::none_of(versions, [&](VersionId id) {
      const auto version = node.versions().find(id);
      return version != node.versions().end() && version->second.is_returning;
    });
  });
}

absl::StatusOr<Chips> ControlCalls::ChipsToReset(const std::string& target) const {
  const control::Topology& topology = controller_.fleet().topology();
  BERTH_ASSIGN_OR_RETURN(Chips chips, topology.FindTarget(target));
  if (topology[chips[0]].is_absent) {
    return Error(absl::StatusCode::kFailedPrecondition, target,
                 " is absent. Put the card back and restart the server.");
  }
  // These are reset as one, so all of them get another chance.
  for (const ChipIndex chip : topology.Reach(chips[0], BERTH_RESET_DOMAIN)) {
    if (std::ranges::count(chips, chip) == 0) chips.push_back(chip);
  }
  return chips;
}

absl::Status ControlCalls::Reset(const std::string& target, const Scope& scope, const Wait& wait) {
  BERTH_ASSIGN_OR_RETURN(const Chips chips, ChipsToReset(target));
  std::vector<VersionId> retried;
  controller_.Change([&](NodeState& node, Servables&, Instant now) {
    node.RequestReset(chips, now);
    retried = node.RetryNow(chips);
  });
  absl::Status result;
  BERTH_RETURN_IF_ERROR(
      controller_.Await(wait, "the reset had ended. It goes on", [&](const NodeState& node) {
        result = CheckAfterReset(node, chips);
        return std::ranges::none_of(chips, [&](ChipIndex chip) {
          return node.chips()[chip].condition == Condition::kRecovering;
        });
      }));
  BERTH_RETURN_IF_ERROR(result);
  BERTH_RETURN_IF_ERROR(AwaitRetries(retried, wait));
  controller_.Read([&](const NodeState& node, const Servables&) {
    result = CheckModelsAreBack(node, chips, scope);
  });
  return result;
}

absl::Status ControlCalls::InjectFault(const std::string& chip, const std::string& kind,
                                       uint32_t after_jobs) {
  const control::Topology& topology = controller_.fleet().topology();
  BERTH_ASSIGN_OR_RETURN(const Chips found, topology.Find({&chip, 1}));
  if (topology[found[0]].is_absent) return absl::FailedPreconditionError(chip + " is absent");
  const Chip& target = controller_.fleet().chip(found[0]);
  const bool crashes = kind == "driver-crash";
  if (crashes && topology.Reach(found[0], BERTH_RESET_WORKER).empty()) {
    return Error(
        absl::StatusCode::kFailedPrecondition, "the driver of ", chip,
        " runs inside the server, which its crash would end. Add isolate=true to its spec.");
  }
  const absl::Status status = target.driver->InjectFault(target.index, kind, after_jobs);
  // A worker that crashes at once cannot answer.
  if (!crashes || ToAbi(status) != BERTH_DEVICE_LOST) BERTH_RETURN_IF_ERROR(status);
  controller_.events().Publish({.kind = "fault_injected",
                                .subject = chip,
                                .message = absl::StrCat(kind, ", after ", after_jobs, " jobs"),
                                .is_warning = true});
  controller_.monitors().Poke(found[0]);
  return absl::OkStatus();
}

}  // namespace berth
