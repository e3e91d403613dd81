// The part of NodeState that hears from monitors, executors and actions.

#include <algorithm>

#include "absl/log/check.h"
#include "base/status.h"
#include "runtime/control/node_state.h"

namespace berth::control {

void NodeState::ObserveHealth(const ChipHealth& health, Instant now) {
  ChipStatus& chip = chips_[health.chip];
  if (health.is_well) return;
  if (!chip.is_resetting && health.epoch == chip.epoch)
    SuspectChip(health.chip, {.level = health.reset_level, .reason = health.reason}, now);
  // No reset makes advice outdated.
  if (health.advice.empty() || chip.condition != ChipStatus::Condition::kRecovering) return;
  chip.ladder.Demand(health.reset_level);
  chip.reason = health.reason;
  chip.culprit.clear();
  chip.advice = health.advice;
}

void NodeState::ObserveSilence(ChipIndex chip, bool is_silent, Instant now) {
  std::optional<Instant>& since = chips_[chip].silent_since;
  if (is_silent != since.has_value()) since = is_silent ? std::optional(now) : std::nullopt;
}

void NodeState::NoteFault(VersionId version, bool is_helper) {
  const auto found = versions_.find(version);
  if (found == versions_.end()) return;
  for (Replica& replica : found->second.replicas) {
    if (replica.is_helper() == is_helper && replica.state() == Replica::State::kServing)
      replica.NoteFault();
  }
}

void NodeState::NoteIdle(VersionId version, Instant now) {
  const auto found = versions_.find(version);
  if (found == versions_.end()) return;
  ModelVersion& idle = found->second;
  if (idle.intake == ModelVersion::Intake::kClosing) idle.intake = ModelVersion::Intake::kClosed;
  if (idle.spec.is_on_demand && !idle.idle_since) idle.idle_since = now;
}

void NodeState::NoteDemand(VersionId version, Instant now) {
  const auto found = versions_.find(version);
  if (found == versions_.end()) return;
  ModelVersion& wanted = found->second;
  if (wanted.is_asleep()) {
    wanted.wanted_since = now;
    wanted.is_waking = true;
  }
  wanted.idle_since.reset();
}

void NodeState::Finish(ActionId id, const Outcome& outcome, Instant now) {
  // While the action still counts as running, since its golden may be to blame for what these say.
  for (const ChipHealth& health : outcome.health) ObserveHealth(health, now);
  const RunningAction& entry = actions_.at(id);
  if (outcome.fault && outcome.fault->kind == JobFault::Kind::kTimedOut && !entry.cancelled_at) {
    for (const ChipIndex chip : outcome.fault->stuck_chips) {
      SuspectChip(chip,
                  {.level = BERTH_RESET_DOMAIN,
                   .reason = std::string(outcome.fault->cause.message()),
                   .culprit = versions_.at(entry.action.version).spec.name},
                  now);
    }
  }

  const RunningAction running = std::move(actions_.extract(id).mapped());
  const Action& action = running.action;
  if (action.kind == Action::Kind::kReset) {
    if (!running.is_overdue) return EndReset(running, outcome, now);
    return;
  }
  ModelVersion& version = versions_.at(action.version);
  switch (action.kind) {
    case Action::Kind::kOpen:
      if (!outcome.status.ok()) {
        // Looking for the file again costs little.
        version.attempts.verdict = Annotate(outcome.status, "it could not be restored");
        version.attempts.longest_backoff = std::chrono::seconds(4);
        return;
      }
      version.shape = outcome.shape;
      version.measurements.clear();
      if (!std::exchange(version.must_reopen, false)) version.is_returning = version.is_stopped();
      return;
    case Action::Kind::kMeasure:
      if (outcome.status.ok()) {
        version.measurements[topology_[action.chips[0]].device] = outcome.measurement;
      } else if (!running.is_overdue) {
        CountError(version, action.chips, outcome.status, now);
      }
      return;
    case Action::Kind::kCommit:
      if (outcome.status.ok()) return Promote(version, now);
      version.attempts.verdict = outcome.status;
      return;
    default:
      return FinishOnReplica(running, outcome, now);
  }
}

}  // namespace berth::control
