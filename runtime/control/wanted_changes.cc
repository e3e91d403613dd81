// The part of NodeState that control calls and restarts change.

#include <algorithm>

#include "absl/log/check.h"
#include "runtime/control/node_state.h"

namespace berth::control {

using Role = ModelVersion::Role;

void NodeState::PutVirtualDevice(const VirtualDevice& device) {
  virtual_devices_[device.name] = device;
  if (const absl::StatusOr<Chips> chips = topology_.Find(device.chips);
      chips.ok() && !chips->empty())
    ledger_.Guarantee(device.name, *chips, device.reserved_bytes / chips->size());
  ++capacity_epoch_;
  for (ChipIndex chip = 0; device.exclusive && chip < chips_.size(); ++chip) {
    if (std::ranges::count(device.chips, topology_[chip].id) > 0) chips_[chip].holder = device.name;
  }
}

void NodeState::EraseVirtualDevice(const std::string& name) {
  for (ChipStatus& chip : chips_) {
    if (chip.holder == name) chip.holder.clear();
  }
  ledger_.Guarantee(name, {}, 0);
  virtual_devices_.erase(name);
  ++capacity_epoch_;
}

void NodeState::SetCordon(ChipIndex chip, Cordon cordon, Instant now) {
  chips_[chip].cordon = cordon;
  ++capacity_epoch_;
  if (!cordon.drained) return;
  for (auto& [id, version] : versions_) {
    const Replica* replica = version.Newest(/*is_helper=*/false);
    if (replica == nullptr || !Overlap(replica->chips(), {&chip, 1})) continue;
    // A version that is being replaced had longer than a drain gives.
    version.close_by = std::min(version.close_by, now + policy_.drain_timeout);
    if (replica->is_attached()) version.attempts = {};
  }
}

ModelVersion& NodeState::AddVersion(ModelSpec spec) {
  const VersionId id{++last_id_};
  ModelVersion& version = versions_[id] = {.id = id, .spec = std::move(spec)};
  if (version.spec.is_on_demand) version.idle_since = Instant();
  return version;
}

VersionId NodeState::AddCandidate(ModelSpec spec, CalbinShape shape) {
  ModelEntry& entry = models_[spec.name];
  CHECK(!entry.is_busy());
  ModelVersion& version = AddVersion(std::move(spec));
  version.shape = shape;
  entry.candidate = version.id;
  return version.id;
}

VersionId NodeState::RestoreModel(ModelSpec spec, std::vector<std::string> last_chips) {
  ModelVersion& version = AddVersion(std::move(spec));
  version.role = Role::kCurrent;
  version.is_new = false;
  version.last_chips = std::move(last_chips);
  models_[version.spec.key()].current = version.id;
  return version.id;
}

void NodeState::Promote(ModelVersion& candidate, Instant now) {
  ModelEntry& entry = models_.at(candidate.spec.name);
  if (entry.current) {
    BeginRetiring(versions_.at(*entry.current), now + policy_.replace_timeout,
                  "the model was replaced");
  }
  entry.current = std::exchange(entry.candidate, std::nullopt);
  candidate.role = Role::kCurrent;
  if (candidate.is_asleep())
    Note("model_on_demand", candidate.spec, "it is loaded at its first request");
}

VersionId NodeState::Retire(const std::string& name, Instant now) {
  ModelEntry& entry = models_.at(name);
  CHECK(!entry.is_busy());
  const VersionId id = std::exchange(entry.current, std::nullopt).value();
  BeginRetiring(versions_.at(id), now + policy_.drain_timeout, "the model was unloaded");
  return id;
}

// The planner closes its intake, so that the step's effect is carried out.
void NodeState::BeginRetiring(ModelVersion& version, Instant close_by, std::string_view reason) {
  models_.at(version.spec.key()).leaving = version.id;
  version.role = Role::kRetiring;
  version.closed_for = ModelVersion::ClosedFor::kRetirement;
  version.closing_reason = reason;
  version.close_by = version.intake == ModelVersion::Intake::kOpen
                         ? close_by
                         : std::min(version.close_by, close_by);
}

std::vector<VersionId> NodeState::RetryNow(const Chips& chips) {
  const std::vector<std::string> ids = topology_.Ids(chips);
  const auto names_one = [&](const std::vector<std::string>& names) {
    return std::ranges::find_first_of(names, ids) != names.end();
  };
  std::vector<VersionId> retried;
  for (auto& [id, version] : versions_) {
    if (std::ranges::count(ids, version.spec.assist_chip) > 0) version.helper_retry_at = {};
    if (version.role != Role::kCurrent || !version.is_stopped() ||
        !(names_one(version.last_chips) || names_one(version.spec.pinned_chips)))
      continue;
    version.attempts = {};
    version.unplaced.reset();
    version.is_returning = true;
    retried.push_back(id);
  }
  return retried;
}

void NodeState::BeginTest(const Chips& chips, std::vector<uint64_t> bytes) {
  CHECK(!IsUnderTest(chips[0]));
  tests_[chips[0]] = ledger_.Reserve(
      {&test_spec_, chips, std::move(bytes), /*counts_against_quota=*/false, /*is_test=*/true});
}

void NodeState::EndTest(ChipIndex chip) {
  tests_.erase(chip);
  ++capacity_epoch_;
}

void NodeState::FailTestedChip(ChipIndex chip, std::string reason, Instant now) {
  if (chips_[chip].condition != ChipStatus::Condition::kHealthy) return;
  chips_[chip].reason = std::move(reason);
  Do(step::FailChip{chip, "no reset cured it"}, now);
}

void NodeState::RestoreFailure(ChipIndex chip, std::string reason, std::string advice) {
  chips_[chip].advice = std::move(advice);
  chips_[chip].condition = ChipStatus::Condition::kFailed;
  chips_[chip].reason = std::move(reason);
}

void NodeState::RestoreHistory(ResetBudget::History recoveries, uint64_t last_generation) {
  budget_.Restore(std::move(recoveries));
  last_generation_ = last_generation;
}

}  // namespace berth::control
