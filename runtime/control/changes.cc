#include "runtime/control/changes.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/names.h"

namespace berth::control {
namespace {

const ModelVersion* Named(const NodeState& node, const std::string& name) {
  const auto entry = node.models().find(name);
  if (entry == node.models().end()) return nullptr;
  const ModelVersion& version = node.versions().at(entry->second.shown());
  return version.spec.replica == 0 ? &version : nullptr;
}

// An owner's load goes on one of the owner's virtual devices: the only one, if it names none.
absl::Status Confine(const NodeState& node, const std::string& owner, ModelSpec& spec) {
  std::vector<std::string> own;
  for (const auto& [name, device] : node.virtual_devices()) {
    if (device.owner == owner) own.push_back(name);
  }
  if (spec.virtual_device.empty() && own.size() == 1) spec.virtual_device = own[0];
  if (std::ranges::count(own, spec.virtual_device) > 0) return absl::OkStatus();
  return Error(absl::StatusCode::kPermissionDenied, "a model of ", Quoted(owner),
               " must go on a virtual device of that owner's. ",
               own.empty() ? "There is none" : "Name one of: " + absl::StrJoin(own, ", "), ".");
}

absl::Status AlreadyLoaded(std::string_view name) {
  return Error(absl::StatusCode::kAlreadyExists, "a model called ", Quoted(name),
               " is already loaded. Choose another name, unload it, or use --replace.");
}

absl::Status CheckMayTake(const NodeState& node, const VirtualDevice& device, ChipIndex chip) {
  const std::string& id = node.topology()[chip].id;
  const auto refuse = [&](const auto&... why) {
    return Error(absl::StatusCode::kFailedPrecondition, id, " is not free: ", why...);
  };
  for (const auto& [name, other] : node.virtual_devices()) {
    if (name != device.name && (device.exclusive || other.exclusive) &&
        std::ranges::count(other.chips, id) > 0)
      return refuse("it belongs to the virtual device ", Quoted(name));
  }
  if (!device.exclusive) return absl::OkStatus();
  for (const Ledger::Entry& entry : node.ledger().entries()) {
    if (!entry.is_test && Overlap(entry.chips, {&chip, 1}))
      return refuse("it has the model ", Quoted(entry.model->name));
  }
  return absl::OkStatus();
}

void Inherit(const ModelSpec& old, Inheritance inheritance, ModelSpec& asked) {
  // Naming chips takes a model off its virtual device, unless its owner is part of its name.
  const bool names_chips = !asked.pinned_chips.empty();
  if (!names_chips && asked.virtual_device.empty() && inheritance == Inheritance::kAll)
    asked.pinned_chips = old.pinned_chips;
  if (asked.virtual_device.empty() &&
      (!names_chips || asked.pinned_chips == old.pinned_chips || old.name != old.own_name()))
    asked.virtual_device = old.virtual_device;
  if (asked.kv_tokens == 0) asked.kv_tokens = old.kv_tokens;
  if (asked.replicas == 0) asked.replicas = old.replicas;
}

absl::Status CheckReplicas(const NodeState& node, const ModelSpec& spec) {
  if (spec.replicas == 1) return absl::OkStatus();
  if (spec.replicas > kMaxReplicas)
    return Invalid("a model may have ", kMaxReplicas, " replicas at most");
  if (spec.is_on_demand || !spec.assist_chip.empty())
    return Invalid("a model with several replicas cannot be on demand or have a helper");
  if (spec.pinned_chips.size() % spec.replicas != 0) {
    return Invalid("the ", spec.replicas, " replicas cannot share the pin ",
                   absl::StrJoin(spec.pinned_chips, ","),
                   " evenly. Give --chips for all of them, or --unpin.");
  }
  return node.topology().Find(spec.pinned_chips).status();
}

// What holds of a virtual device whether it is new or changed. Returns its chips.
absl::StatusOr<Chips> CheckSettings(const NodeState& node, const VirtualDevice& device) {
  BERTH_RETURN_IF_ERROR(CheckName("virtual device", device.name));
  if (device.owner.size() > kMaxOwnerBytes || Printable(device.owner) != device.owner) {
    return Invalid("an owner is up to ", kMaxOwnerBytes,
                   " bytes of text without control characters");
  }
  if (device.share < 1 || device.share > kMaxShare)
    return Invalid("a share is from 1 to ", kMaxShare);
  BERTH_ASSIGN_OR_RETURN(Chips chips, node.topology().Find(device.chips));
  if (chips.empty()) return Invalid("a virtual device needs at least one chip");
  uint64_t memory = 0;
  for (const ChipIndex chip : chips) {
    if (node.topology()[chip].is_absent)
      return absl::FailedPreconditionError(node.topology()[chip].id + " is absent");
    memory += node.topology()[chip].memory_bytes;
  }
  if (device.memory_quota_bytes > memory) {
    return Invalid("the quota of ", FormatBytes(device.memory_quota_bytes), " is more than the ",
                   FormatBytes(memory), " that its chips have");
  }
  if (device.memory_quota_bytes > 0 && device.reserved_bytes > device.memory_quota_bytes)
    return Invalid("the reservation of ", FormatBytes(device.reserved_bytes),
                   " is more than the quota");
  return chips;
}

absl::Status CheckMayHave(const NodeState& node, const VirtualDevice& device, const Chips& chips) {
  const uint64_t part = device.reserved_bytes / chips.size();
  for (const ChipIndex chip : chips) {
    BERTH_RETURN_IF_ERROR(CheckMayTake(node, device, chip));
    const uint64_t room = node.ledger().accounts()[chip].FreeFor(device.name) +
                          node.ledger().BytesOn(chip, device.name);
    if (part <= room) continue;
    return Error(absl::StatusCode::kResourceExhausted, "cannot reserve ", FormatBytes(part), " on ",
                 node.topology()[chip].id, ", where ", FormatBytes(room),
                 " is neither in use nor reserved");
  }
  return absl::OkStatus();
}

}  // namespace

const ModelVersion* LookUp(const NodeState& node, const std::string& name, const Scope& scope) {
  const size_t slash = name.rfind('/');
  if (!scope) {
    const ModelVersion* version = Named(node, name);
    if (version != nullptr || slash == std::string::npos || slash == 0) return version;
    return LookUp(node, name.substr(slash + 1), name.substr(0, slash));
  }
  if (slash != std::string::npos) return nullptr;
  for (const std::string& candidate : {*scope + "/" + name, name}) {
    const ModelVersion* version = Named(node, candidate);
    if (version != nullptr && version->spec.IsIn(scope)) return version;
  }
  return nullptr;
}

absl::StatusOr<const ModelVersion*> FindModel(const NodeState& node, const std::string& name,
                                              const Scope& scope) {
  if (const ModelVersion* version = LookUp(node, name, scope)) return version;
  constexpr size_t kMostListed = 32;
  std::vector<std::string_view> loaded;
  for (const auto& [other, entry] : node.models()) {
    const ModelSpec& spec = node.versions().at(entry.shown()).spec;
    if (!spec.IsIn(scope) || spec.replica > 0) continue;
    if (loaded.size() == kMostListed) {
      loaded.emplace_back("and more");
      break;
    }
    loaded.push_back(scope ? spec.own_name() : other);
  }
  return Error(absl::StatusCode::kNotFound, "there is no model ", Quoted(name), ". ",
               loaded.empty() ? "None is loaded: see `berth load`"
                              : "Loaded: " + absl::StrJoin(loaded, ", "),
               ".");
}

absl::StatusOr<const VirtualDevice*> FindVirtualDevice(const NodeState& node,
                                                       const std::string& name) {
  const auto found = node.virtual_devices().find(name);
  if (found != node.virtual_devices().end()) return &found->second;
  return Error(absl::StatusCode::kNotFound, "there is no virtual device ", Quoted(name));
}

absl::StatusOr<ModelSpec> CompleteLoad(const NodeState& node, ModelSpec asked, bool replace,
                                       const Scope& scope, Inheritance inheritance) {
  const std::string given_name = asked.name;
  const std::string own_name(asked.own_name());
  BERTH_RETURN_IF_ERROR(CheckName("model", scope ? given_name : own_name));
  const ModelVersion* old = LookUp(node, given_name, scope);
  if (old != nullptr && !replace) return AlreadyLoaded(given_name);
  if (old != nullptr && inheritance != Inheritance::kNothing)
    Inherit(old->spec, inheritance, asked);
  asked.replicas = std::max(asked.replicas, 1U);
  BERTH_RETURN_IF_ERROR(CheckReplicas(node, asked));
  if (scope) BERTH_RETURN_IF_ERROR(Confine(node, *scope, asked));
  bool is_exclusive = false;
  if (!asked.virtual_device.empty()) {
    BERTH_ASSIGN_OR_RETURN(const VirtualDevice* device,
                           FindVirtualDevice(node, asked.virtual_device));
    if (device->exclusive && !scope) {
      return Error(absl::StatusCode::kPermissionDenied, "the virtual device ", Quoted(device->name),
                   " is ", WhoseItIs(*device), ", and takes only what its owner loads");
    }
    asked.owner = device->owner;
    is_exclusive = device->exclusive;
  }

  const std::string qualified = asked.owner + "/" + own_name;
  if (old != nullptr) {
    asked.name = old->spec.name;
  } else if (scope && (is_exclusive || Named(node, own_name) != nullptr)) {
    asked.name = qualified;
  }
  if (asked.name != own_name && (asked.name != qualified || asked.owner.empty())) {
    return Invalid(Quoted(asked.name),
                   " is not a valid model name here. Only a model on a virtual "
                   "device of OWNER's can be called OWNER/NAME.");
  }
  // An owner has one model of each name, under whichever of the two node-wide names.
  if (!asked.owner.empty()) {
    const ModelVersion* same = LookUp(node, own_name, asked.owner);
    if (same != nullptr && same != old) return AlreadyLoaded(same->spec.name);
  }
  return asked;
}

void AddHistory(const NodeState& node, ModelSpec& spec, Instant now) {
  spec.loaded_unix_ms = std::chrono::duration_cast<milliseconds>(now.time_since_epoch()).count();
  const ModelVersion* old = node.Current(spec.name);
  // No owner may see what another had under the name.
  if (old == nullptr || old->spec.owner != spec.owner) return;
  spec.revision = old->spec.revision;
  spec.history = old->spec.history;
  if (spec.Settings() == old->spec.Settings()) return;
  ++spec.revision;
  spec.history.emplace_back(old->spec).history.clear();
  if (spec.history.size() > kMaxHistory) spec.history.erase(spec.history.begin());
}

absl::Status CheckNewVirtualDevice(const NodeState& node, const VirtualDevice& device) {
  BERTH_ASSIGN_OR_RETURN(const Chips chips, CheckSettings(node, device));
  if (node.virtual_devices().contains(device.name)) {
    return Error(absl::StatusCode::kAlreadyExists, "a virtual device called ", Quoted(device.name),
                 " already exists");
  }
  if (node.virtual_devices().size() >= kMaxVirtualDevices) {
    return Error(absl::StatusCode::kResourceExhausted, "the limit is ", kMaxVirtualDevices,
                 " virtual devices");
  }
  return CheckMayHave(node, device, chips);
}

absl::Status CheckChangedVirtualDevice(const NodeState& node, const VirtualDevice& device) {
  BERTH_ASSIGN_OR_RETURN(const VirtualDevice* old, FindVirtualDevice(node, device.name));
  if (old->exclusive)
    return Error(absl::StatusCode::kPermissionDenied, "the virtual device ", Quoted(device.name),
                 " is ", WhoseItIs(*old));
  BERTH_ASSIGN_OR_RETURN(const Chips chips, CheckSettings(node, device));
  const auto is_kept = [&](const std::string& chip) {
    return std::ranges::count(device.chips, chip) > 0;
  };
  if (device.owner != old->owner || !std::ranges::all_of(old->chips, is_kept))
    BERTH_RETURN_IF_ERROR(
        Annotate(CheckUnused(node, device.name), "it cannot lose a chip or change its owner"));
  if (const uint64_t used = node.ledger().QuotaUsed(device.name);
      device.memory_quota_bytes > 0 && device.memory_quota_bytes < used) {
    return Error(absl::StatusCode::kFailedPrecondition, "the models of ", Quoted(device.name),
                 " take ", FormatBytes(used), ", which is more than the new quota");
  }
  return CheckMayHave(node, device, chips);
}

absl::Status CheckUnused(const NodeState& node, const std::string& virtual_device) {
  BERTH_RETURN_IF_ERROR(FindVirtualDevice(node, virtual_device).status());
  for (const auto& [name, entry] : node.models()) {
    for (const std::optional<VersionId>& id : {entry.current, entry.candidate, entry.leaving}) {
      if (!id || node.versions().at(*id).spec.virtual_device != virtual_device) continue;
      return Error(absl::StatusCode::kFailedPrecondition, "the virtual device ",
                   Quoted(virtual_device), " has the model ",
                   Quoted(node.versions().at(*id).spec.name), ". Unload that first.");
    }
  }
  return absl::OkStatus();
}

std::string WhoseItIs(const VirtualDevice& device) {
  const auto kind = device.labels.find("kind");
  return absl::StrCat("a ", kind != device.labels.end() ? kind->second : "tenant", "'s");
}

}  // namespace berth::control
