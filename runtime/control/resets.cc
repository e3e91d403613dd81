// The part of NodeState that follows a chip from a fault, through resets, back into service.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/node_state.h"

namespace berth::control {
namespace {

using Condition = ChipStatus::Condition;

std::string ReasonForOperators(const ChipStatus& chip) {
  return chip.culprit.empty() ? chip.reason
                              : absl::StrCat(chip.reason, " (", Quoted(chip.culprit), ")");
}

void EnterRecovery(ChipStatus& chip, Instant now) {
  if (chip.condition != Condition::kRecovering) chip.troubled_since = now;
  chip.condition = Condition::kRecovering;
}

void ForgetRecovery(ChipStatus& chip) {
  chip.ladder = {};
  chip.reset_at = {};
  chip.host_errors = 0;
  chip.spends_budget = chip.has_spent_budget = false;
}

}  // namespace

void NodeState::SuspectChip(ChipIndex index, Suspicion suspicion, Instant now) {
  if (!IsInService(index)) return;
  ChipStatus& chip = chips_[index];
  const bool is_news = !chip.ladder.demanded();
  chip.ladder.Demand(suspicion.level);
  for (auto& [id, running] : actions_) {
    const Action& action = running.action;
    if (!Overlap(action.chips, {&index, 1})) continue;
    if (action.kind == Action::Kind::kReset) running.restarted.push_back(index);
    if (action.kind != Action::Kind::kGolden || running.cancelled_at || !suspicion.spends_budget)
      continue;
    // The golden of a calbin that has never worked may be the cause. The witness will tell.
    Replica& replica = ReplicaOf(action.version, action.replica);
    if (!replica.is_helper() && !HasPassedOn(versions_.at(action.version), action.chips))
      replica.SetDispute(Replica::Dispute::kChipFault);
  }
  if (!is_news) {
    if (chip.culprit.empty()) chip.culprit = std::move(suspicion.culprit);
    return;
  }
  EnterRecovery(chip, now);
  chip.spends_budget = suspicion.spends_budget && !chip.has_spent_budget;
  chip.reason = std::move(suspicion.reason);
  chip.culprit = std::move(suspicion.culprit);
  ++chip.faults;
  Tell("chip_quarantined", index, ReasonForOperators(chip), /*is_warning=*/true);
}

void NodeState::Do(const step::Suspect& suspect, Instant now) {
  SuspectChip(suspect.chip,
              {.level = suspect.level, .reason = suspect.reason, .spends_budget = false}, now);
}

void NodeState::RequestReset(const Chips& chips, Instant now) {
  for (const ChipIndex index : chips) {
    ChipStatus& chip = chips_[index];
    if (chip.condition == Condition::kFailed) ++capacity_epoch_;
    EnterRecovery(chip, now);
    if (!chip.is_resetting) ForgetRecovery(chip);
    // The process that gave advice would repeat it.
    const bool had_advice = !std::exchange(chip.advice, "").empty();
    budget_.Refill(topology_.DomainName(index));
    std::erase_if(banned_until_,
                  [&](const auto& ban) { return ban.first.second == topology_[index].kind; });
    SuspectChip(index,
                {.level = had_advice ? BERTH_RESET_WORKER : BERTH_RESET_DOMAIN,
                 .reason = "an operator asked for a reset",
                 .spends_budget = false},
                now);
    chip.spends_budget = false;
  }
  unsaved_.chips = true;
}

bool NodeState::ResetSpendsBudget(ChipIndex chip, uint32_t level) const {
  if (!chips_[chip].spends_budget) return false;
  for (const auto& [id, version] : versions_) {
    for (const Replica& replica : version.replicas) {
      if (replica.dispute() == Replica::Dispute::kChipFault && !replica.is_abandoned() &&
          Overlap(replica.chips(), topology_.Reach(chip, level)))
        return false;
    }
  }
  return true;
}

void NodeState::BeginReset(RunningAction& reset, Instant now) {
  const Action& action = reset.action;
  ChipStatus& target = chips_[action.target];
  target.ladder.Climb(action.level);
  if (ResetSpendsBudget(action.target, action.level)) {
    target.has_spent_budget = true;
    budget_.Spend(topology_.DomainName(action.target), now);
    unsaved_.chips = true;
  }
  target.spends_budget = false;
  for (const ChipIndex index : action.chips) {
    ChipStatus& chip = chips_[index];
    chip.is_resetting = true;
    ++chip.epoch;
    if (chip.condition != Condition::kHealthy) continue;
    EnterRecovery(chip, now);
    chip.reason = "it is being reset with " + topology_[action.target].id;
  }
  for (auto& [id, version] : versions_) {
    for (Replica& replica : version.replicas) {
      if (!Overlap(replica.chips(), action.chips)) continue;
      // Even a reset that fails may have cleared the memory.
      if (action.level >= BERTH_RESET_CONFIGURATION) replica.LoseWeights();
      // One whose action is still running may yet submit a job that this reset does not end.
      if (replica.is_idle() || replica.state() == Replica::State::kQuarantined)
        reset.idle_replicas.push_back(replica.id());
    }
  }
}

void NodeState::EndReset(const RunningAction& reset, const Outcome& outcome, Instant now) {
  const Action& action = reset.action;
  ChipStatus& target = chips_[action.target];
  const absl::Status& status = outcome.status;
  Tell(status.ok() ? "chip_reset" : "chip_reset_failed", action.target,
       absl::StrFormat(
           "%s reset of %s %s in %d ms%s. Reason: %s.%s", ResetLevelName(action.level),
           topology_.Join(action.chips), status.ok() ? "succeeded" : "failed",
           std::chrono::duration_cast<milliseconds>(now - action.began).count(),
           status.ok() ? "" : absl::StrCat(": ", status.message()), ReasonForOperators(target),
           outcome.health_before.empty()
               ? ""
               : " Before it, the driver found the chip " + outcome.health_before + "."),
       /*is_warning=*/true);
  for (const ChipIndex index : action.chips) {
    chips_[index].is_resetting = false;
    ++chips_[index].epoch;
  }
  if (absl::IsResourceExhausted(status)) {
    target.ladder.Forgive();
    target.reset_at = now + Backoff(++target.host_errors, milliseconds(50), milliseconds(5000));
    return;
  }
  target.host_errors = 0;
  if (!status.ok()) {
    // The first failure is followed by a larger reset at once.
    if (target.ladder.attempts() > 1)
      target.reset_at =
          now + Backoff(target.ladder.attempts() - 1, milliseconds(20), milliseconds(1000));
    return;
  }
  for (const ChipIndex index : action.chips) {
    if (std::ranges::count(reset.restarted, index) > 0 || !chips_[index].advice.empty()) continue;
    // The target may have had no reset as large as it asked for.
    chips_[index].ladder.Satisfy(index == action.target ? BERTH_RESET_WORKER : action.level);
  }
  for (auto& [id, version] : versions_) {
    for (Replica& replica : version.replicas) {
      if (std::ranges::count(reset.idle_replicas, replica.id()) > 0)
        replica.NoteReset(action.chips);
    }
  }
}

void NodeState::Exonerate(ChipIndex index) {
  for (const ChipIndex other : topology_.Domain(index)) {
    ChipStatus& chip = chips_[other];
    // The others of its domain count only if they were reset for its sake, at no charge.
    if (!chip.ladder.demanded() && (other == index || !chip.has_spent_budget)) ForgetRecovery(chip);
  }
}

void NodeState::Do(const step::FailChip& fail, Instant /*now*/) {
  ChipStatus& chip = chips_[fail.chip];
  chip.condition = Condition::kFailed;
  absl::StrAppend(&chip.reason, "; ", fail.why);
  ForgetRecovery(chip);
  unsaved_.chips = true;
  Tell("chip_failed", fail.chip,
       absl::StrCat(ReasonForOperators(chip), chip.advice.empty() ? "" : ". ", chip.advice),
       /*is_warning=*/true);
}

void NodeState::Do(const step::RecoverChip& recover, Instant /*now*/) {
  ChipStatus& chip = chips_[recover.chip];
  chip.condition = Condition::kHealthy;
  chip.reason.clear();
  chip.culprit.clear();
  ForgetRecovery(chip);
  ++capacity_epoch_;
  Tell("chip_recovered", recover.chip, "it is back in service", /*is_warning=*/false);
}

}  // namespace berth::control
