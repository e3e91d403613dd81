#include "runtime/control/simulation/hardware.h"

#include <algorithm>
#include <utility>

namespace berth::control {

using Golden = SimulatedCalbin::Golden;
using Kind = Action::Kind;
using enum SimulatedHardware::Ailment;

void SimulatedHardware::Report(const std::string& what) {
  if (violation_.empty()) violation_ = what;
}

void SimulatedHardware::Afflict(ChipIndex chip, Ailment ailment) {
  if (ailment != kLost) {
    if (chips_[chip].ailment == kNone) chips_[chip].ailment = ailment;
    return;
  }
  for (const ChipIndex other : topology_.Reach(chip, BERTH_RESET_DOMAIN))
    chips_[other].ailment = kLost;
}

void SimulatedHardware::Restart() {
  replicas_.clear();
  for (Chip& chip : chips_) {
    if (!chip.is_dead) chip.ailment = kNone;
  }
}

ChipHealth SimulatedHardware::Health(const NodeState& node, ChipIndex chip) const {
  const Ailment ailment = chips_[chip].ailment;
  return {.chip = chip,
          .is_well = ailment != kFaulted && ailment != kLost,
          .reset_level = ailment == kLost ? uint32_t{BERTH_RESET_DOMAIN} : BERTH_RESET_COMPUTE_UNIT,
          .reason = "it is unwell",
          .epoch = node.chips()[chip].epoch};
}

bool SimulatedHardware::IsAilingAny(const Chips& chips) const {
  return std::ranges::any_of(chips, [&](ChipIndex chip) {
    return chips_[chip].ailment != kNone || chips_[chip].glitches > 0;
  });
}

std::optional<JobFault> SimulatedHardware::FaultOn(const Chips& chips) {
  const auto with = [&](Ailment ailment) {
    Chips found;
    for (const ChipIndex chip : chips) {
      if (chips_[chip].ailment == ailment) found.push_back(chip);
    }
    return found;
  };
  if (!with(kFaulted).empty() || !with(kLost).empty())
    return JobFault{JobFault::Kind::kFailed, absl::InternalError("the job failed")};
  if (!with(kHung).empty())
    return JobFault{JobFault::Kind::kTimedOut, absl::InternalError("no progress"), with(kHung)};
  bool is_wrong = !with(kCorrupt).empty();
  for (const ChipIndex chip : chips) is_wrong |= std::exchange(chips_[chip].glitches, 0) > 0;
  if (!is_wrong) return std::nullopt;
  return JobFault{JobFault::Kind::kWrongNumbers, absl::InternalError("wrong numbers")};
}

Instant SimulatedHardware::FrozenUntil(const Chips& chips) const {
  Instant until;
  for (const ChipIndex chip : chips) until = std::max(until, chips_[chip].frozen_until);
  return until;
}

uint64_t SimulatedHardware::BytesOn(ChipIndex chip) const {
  uint64_t bytes = 0;
  for (const auto& [id, resident] : replicas_) {
    if (Overlap(resident.chips, {&chip, 1})) bytes += resident.bytes;
  }
  return bytes;
}

void SimulatedHardware::Begin(const NodeState& node, const Action& action) {
  if (action.kind != Kind::kLoad) return;
  const ModelVersion& version = node.versions().at(action.version);
  Resident& resident = replicas_[action.replica];
  resident.chips = action.chips;
  resident.bytes = version.Get(action.replica).is_helper() ? kHelperBytes
                                                           : calbins_.at(version.spec.digest).bytes;
  for (const ChipIndex chip : action.chips) {
    if (BytesOn(chip) > topology_[chip].memory_bytes) Report("a chip's memory was promised twice");
  }
}

void SimulatedHardware::Attach(const NodeState& node, const step::Attach& attach) {
  const Resident& resident = replicas_[attach.replica];
  if (!resident.has_weights || !resident.has_passed)
    Report("a replica serves that has not passed its golden since its chip was reset");
  if (node.versions().at(attach.version).role == ModelVersion::Role::kCandidate &&
      !node.versions().at(attach.version).Get(attach.replica).is_helper())
    Report("a model serves before it is stored");
}

absl::Status SimulatedHardware::Reset(const Action& action) {
  Chip& target = chips_[action.target];
  if (target.failing_resets > 0) {
    --target.failing_resets;
    return absl::InternalError("the reset failed");
  }
  for (const ChipIndex index : action.chips) {
    Chip& chip = chips_[index];
    if (!chip.is_dead && (action.level >= BERTH_RESET_DOMAIN || chip.ailment != kLost))
      chip.ailment = kNone;
  }
  for (auto& [id, resident] : replicas_) {
    if (!Overlap(resident.chips, action.chips)) continue;
    resident.has_job = resident.has_passed = false;
    if (action.level >= BERTH_RESET_CONFIGURATION) resident.has_weights = false;
  }
  return target.ailment == kLost || target.ailment == kFaulted
             ? absl::InternalError("the chip is still unwell")
             : absl::OkStatus();
}

Outcome SimulatedHardware::End(const NodeState& node, const Action& action, bool is_cancelled) {
  if (action.kind == Kind::kReset) return {.status = Reset(action)};
  const SimulatedCalbin& calbin = calbins_.at(node.versions().at(action.version).spec.digest);
  Outcome outcome;
  if (action.kind == Kind::kOpen) {
    if (calbin.is_missing) outcome.status = absl::NotFoundError("no such file");
    outcome.shape = {calbin.chips, /*needs_links=*/true};
  } else if (action.kind == Kind::kMeasure) {
    if (chips_[action.chips[0]].ailment == kLost)
      outcome.status = absl::InternalError("it is lost");
    outcome.measurement = {std::vector<absl::StatusOr<uint64_t>>(calbin.chips, calbin.bytes),
                           kHelperBytes};
  } else {
    outcome = EndOnReplica(node, action, is_cancelled);
  }
  if ((!outcome.status.ok() || outcome.fault) && !is_cancelled) {
    for (const ChipIndex chip : action.chips) outcome.health.push_back(Health(node, chip));
  }
  return outcome;
}

// As the real action does, it trusts the control plane's word on which chips have been reset.
bool SimulatedHardware::EndOldJob(const Action& action, Resident& resident) {
  if (resident.has_job && !action.reset_chips.empty())
    Report("a job's buffers were freed while a chip still ran it");
  const auto is_hung = [&](ChipIndex chip) { return chips_[chip].ailment == kHung; };
  resident.has_job = resident.has_job && std::ranges::any_of(action.chips, is_hung);
  return !resident.has_job;
}

void SimulatedHardware::RunJob(Resident& resident, std::optional<JobFault> fault, bool is_cancelled,
                               Outcome& outcome) const {
  if (fault && fault->kind == JobFault::Kind::kTimedOut) {
    // A reset may have ended it since the executor gave up on it.
    resident.has_job = std::ranges::any_of(
        fault->stuck_chips, [&](ChipIndex chip) { return chips_[chip].ailment == kHung; });
    if (is_cancelled) fault.reset();
  }
  if (fault) outcome.fault = std::move(fault);
}

Outcome SimulatedHardware::EndOnReplica(const NodeState& node, const Action& action,
                                        bool is_cancelled) {
  const ModelVersion& version = node.versions().at(action.version);
  Resident& resident = replicas_[action.replica];
  Outcome outcome;
  if (action.kind == Kind::kDetach) {
    outcome.helper_had_worked = static_cast<uint64_t>(action.id) % 2 == 0;
    RunJob(resident, std::exchange(resident.fault, std::nullopt), is_cancelled, outcome);
  } else if (!EndOldJob(action, resident)) {
    // It waits for a reset.
  } else if (action.kind == Kind::kRelease) {
    replicas_.erase(action.replica);
    return outcome;
  } else if (action.kind == Kind::kLoad) {
    for (const ChipIndex index : action.chips) {
      Chip& chip = chips_[index];
      if (chip.ailment == kLost ||
          std::exchange(chip.failing_loads, std::max(chip.failing_loads - 1, 0)) > 0)
        outcome.status = absl::UnavailableError("the allocation failed");
    }
    resident.has_weights = outcome.status.ok() && !is_cancelled;
  } else if (action.kind == Kind::kWitness) {
    for (const ChipIndex chip : action.chips) {
      const std::optional<JobFault> fault = resident.has_job ? std::nullopt : FaultOn({chip});
      outcome.verdicts.push_back(fault ? Outcome::Verdict::kFailed : Outcome::Verdict::kPassed);
      RunJob(resident, fault, is_cancelled, outcome);
    }
  } else if (version.Get(action.replica).is_helper()) {
    resident.has_passed = true;
  } else {
    if (!resident.has_weights && !is_cancelled) Report("a golden ran on weights that were lost");
    const Golden golden = calbins_.at(version.spec.digest).golden;
    if (!is_cancelled && golden == Golden::kFaultsChip) Afflict(action.chips[0], kFaulted);
    if (!is_cancelled && golden == Golden::kHangsChip) Afflict(action.chips[0], kHung);
    std::optional<JobFault> fault = FaultOn(action.chips);
    if (!fault && golden != Golden::kRight)
      fault = {JobFault::Kind::kWrongNumbers, absl::InternalError("wrong numbers")};
    resident.has_passed = !fault;
    RunJob(resident, fault, is_cancelled, outcome);
  }
  outcome.job_may_be_running = resident.has_job;
  return outcome;
}

}  // namespace berth::control
