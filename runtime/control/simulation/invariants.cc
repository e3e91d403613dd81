#include "runtime/control/simulation/invariants.h"

#include <algorithm>
#include <span>

namespace berth::control {
namespace {

using Condition = ChipStatus::Condition;
using Role = ModelVersion::Role;
using State = Replica::State;

// Whether the chip's whole domain is well, as far as the control plane knows, and no action that is
// still wanted has claimed the chip.
bool IsQuiet(const NodeState& node, ChipIndex chip) {
  for (const ChipIndex other : node.topology().Domain(chip)) {
    if (node.chips()[other].ladder.demanded() || node.chips()[other].is_resetting) return false;
  }
  for (const auto& [id, running] : node.actions()) {
    if (!running.cancelled_at && Overlap(running.action.chips, {&chip, 1})) return false;
  }
  return node.IsInService(chip) && !node.chips()[chip].silent_since;
}

bool IsResetOverdue(const NodeState& node, ChipIndex index, Instant now) {
  const ChipStatus& chip = node.chips()[index];
  if (!chip.ladder.demanded() || now < chip.reset_at) return false;
  for (const auto& [id, running] : node.actions()) {
    if (!Overlap(running.action.chips, node.topology().Domain(index))) continue;
    if (running.action.kind == Action::Kind::kReset && !running.is_overdue) return false;
    if (running.cancelled_at && now < *running.cancelled_at + node.policy().preemption_grace)
      return false;
  }
  return true;
}

bool HasSibling(const NodeState& node, const ModelVersion& version, ChipIndex chip) {
  return version.spec.pinned_chips.empty() &&
         std::ranges::any_of(node.ledger().entries(), [&](const Ledger::Entry& entry) {
           return entry.model->name == version.spec.name &&
                  entry.model->replica != version.spec.replica && Overlap(entry.chips, {&chip, 1});
         });
}

bool HasPlace(const NodeState& node, const ModelVersion& version, const SimulatedCalbin& calbin) {
  const Topology& topology = node.topology();
  const ModelSpec& spec = version.spec;
  const auto has = [](std::span<const std::string> ids, const std::string& id) {
    return std::ranges::count(ids, id) > 0;
  };
  const auto device = node.virtual_devices().find(spec.virtual_device);
  const bool is_confined = device != node.virtual_devices().end();
  if (is_confined && node.ledger().QuotaUsed(spec.virtual_device) + calbin.bytes * calbin.chips >
                         device->second.memory_quota_bytes)
    return false;
  std::map<std::string, size_t> fitting;  // By board.
  for (ChipIndex chip = 0; chip < topology.size(); ++chip) {
    const std::string& id = topology[chip].id;
    const Cordon cordon = node.chips()[chip].cordon;
    if (node.IsInService(chip) && !cordon.drained && id != spec.assist_chip &&
        (!cordon.cordoned || has(version.last_chips, id)) && !HasSibling(node, version, chip) &&
        (spec.pinned_chips.empty() || has(spec.own_pins(), id)) &&
        (!is_confined || has(device->second.chips, id)) &&
        node.ledger().accounts()[chip].FreeFor(spec.virtual_device) >= calbin.bytes &&
        ++fitting[topology[chip].device] == calbin.chips)
      return true;
  }
  return false;
}

}  // namespace

std::string CheckMemory(const NodeState& node) {
  std::vector<uint64_t> promised(node.topology().size());
  std::map<std::string_view, uint64_t> quotas;
  const auto add = [&](const Ledger::Entry& entry) {
    for (size_t i = 0; i < entry.chips.size(); ++i) promised[entry.chips[i]] += entry.bytes[i];
    if (entry.counts_against_quota && !entry.model->virtual_device.empty())
      quotas[entry.model->virtual_device] += entry.total_bytes();
  };
  for (const auto& [id, version] : node.versions()) {
    for (const Replica& replica : version.replicas) {
      add(replica.memory());
      if (replica.witness_room() != nullptr) add(replica.witness_room()->entry());
    }
  }
  for (ChipIndex chip = 0; chip < promised.size(); ++chip) {
    if (promised[chip] > node.topology()[chip].memory_bytes)
      return "a chip's memory was promised twice";
    if (promised[chip] + node.ledger().FreeBytes(chip) != node.topology()[chip].memory_bytes)
      return "the ledger disagrees with the replicas";
  }
  for (const auto& [name, device] : node.virtual_devices()) {
    if (device.memory_quota_bytes > 0 && quotas[name] > device.memory_quota_bytes)
      return "a quota was promised twice";
    if (device.reserved_bytes == 0) continue;
    // A witness may borrow it. No model is loaded onto such a virtual device here.
    const ChipIndex chip = node.topology().Find(device.chips)->front();
    uint64_t taken = 0;
    for (const auto& [id, version] : node.versions()) {
      for (const Replica& replica : version.replicas)
        taken += Overlap(replica.chips(), {&chip, 1}) ? replica.memory().bytes[0] : 0;
    }
    if (taken + device.reserved_bytes > node.topology()[chip].memory_bytes)
      return "a reservation was broken";
  }
  return "";
}

std::string CheckClaims(const NodeState& node) {
  std::vector<bool> is_claimed(node.topology().size());
  for (const auto& [id, running] : node.actions()) {
    const Action& action = running.action;
    if (action.replica != ReplicaId{} &&
        action.chips != node.versions().at(action.version).Get(action.replica).chips())
      return "an action claims other chips than its replica's";
    if (!action.is_exclusive() || running.cancelled_at) continue;
    for (const ChipIndex chip : action.chips) {
      if (is_claimed[chip]) return "two actions have claimed one chip";
      is_claimed[chip] = true;
    }
  }
  return "";
}

std::string CheckIndependence(const NodeState& node, Instant now) {
  for (ChipIndex chip = 0; chip < node.topology().size(); ++chip) {
    if (IsResetOverdue(node, chip, now)) return "a reset waits on chips outside its claim";
  }
  for (const auto& [id, version] : node.versions()) {
    const bool awaits_helper = version.role == Role::kCandidate &&
                               !version.spec.assist_chip.empty() && !version.has_had_helper;
    for (const Replica& replica : version.replicas) {
      const bool wants_action =
          replica.is_abandoned()
              ? replica.is_idle()
              : (replica.state() == State::kReserved || replica.state() == State::kLoaded) &&
                    now >= version.attempts.retry_at && version.attempts.verdict.ok() &&
                    !awaits_helper;
      if (wants_action &&
          std::ranges::all_of(replica.chips(), [&](ChipIndex chip) { return IsQuiet(node, chip); }))
        return "an action of " + version.spec.name + " waits on chips outside its claim";
    }
  }
  return "";
}

std::string CheckSettled(const NodeState& node, const SimulatedHardware& hardware,
                         const std::map<std::string, SimulatedCalbin>& calbins) {
  for (ChipIndex chip = 0; chip < node.topology().size(); ++chip) {
    const std::string& id = node.topology()[chip].id;
    if (node.chips()[chip].condition == Condition::kRecovering)
      return "the node does not settle: " + id + " is still recovering";
    if (hardware.BytesOn(chip) + node.ledger().FreeBytes(chip) > node.topology()[chip].memory_bytes)
      return "the node does not settle: " + id + " has memory that nobody has reserved";
  }
  for (const auto& [id, version] : node.versions()) {
    const std::string unsettled = "the node does not settle: " + version.spec.name;
    for (const Replica& replica : version.replicas) {
      const auto is_out = [&](ChipIndex chip) { return !node.IsInService(chip); };
      const bool is_lost =
          replica.state() == State::kQuarantined && std::ranges::any_of(replica.chips(), is_out);
      if (replica.state() != State::kServing && !is_lost) return unsettled + " holds idle memory";
    }
    if (version.role == Role::kRetiring && !version.replicas.empty()) continue;
    if (version.role != Role::kCurrent || node.models().at(version.spec.key()).is_busy())
      return unsettled + " is still being loaded or unloaded";
    const SimulatedCalbin& calbin = calbins.at(version.spec.digest);
    if (version.ShownState() == ModelState::kReady || version.is_asleep()) continue;
    if (!version.is_stopped() || version.is_returning) return unsettled + " is neither up nor down";
    if (calbin.golden == SimulatedCalbin::Golden::kRight && HasPlace(node, version, calbin))
      return unsettled + " has a place and stays down: " + std::string(version.failure.message());
  }
  return "";
}

}  // namespace berth::control
