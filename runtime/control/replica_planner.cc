#include "runtime/control/replica_planner.h"

#include <algorithm>

namespace berth::control {
namespace {

using Kind = Action::Kind;
using Role = ModelVersion::Role;
using State = Replica::State;

bool IsUnwanted(Survey& survey, const ModelVersion& version, const Replica& replica) {
  const NodeState& node = survey.node();
  const auto is_out = [&](ChipIndex chip) { return !node.IsInService(chip); };
  if (version.intake == ModelVersion::Intake::kClosed ||
      std::ranges::any_of(replica.chips(), is_out))
    return true;
  const Replica* newest = version.Newest(/*is_helper=*/false);
  if (replica.is_helper() && newest == nullptr) return true;
  // A move frees the old place only once the new one is warm.
  if (!replica.is_helper() && newest != &replica)
    return replica.state() != State::kServing || newest->state() == State::kWarm;
  if (replica.is_attached()) return replica.is_helper() && IsOnDrainedChip(node, replica);
  const RunningAction* running = survey.ActionOn(replica.id());
  return IsOnDrainedChip(node, replica) ||
         (running != nullptr && running->cancelled_at &&
          survey.HasCome(*running->cancelled_at + node.policy().move_after));
}

step::Start StartOn(Kind kind, const ModelVersion& version, const Replica& replica) {
  return {{.kind = kind, .chips = replica.chips(), .version = version.id, .replica = replica.id()}};
}

// Only a reset surely ends a job that was given up, which would else block its chips for good.
std::optional<Step> PlanEndOfQuarantine(const Survey& survey, const Replica& replica) {
  const NodeState& node = survey.node();
  const Chips& chips = replica.chips();
  if (std::ranges::any_of(chips, [&](ChipIndex chip) { return survey.IsFenced(chip); }))
    return std::nullopt;
  const auto out =
      std::ranges::find_if(chips, [&](ChipIndex chip) { return !node.IsInService(chip); });
  for (const ChipIndex chip : chips) {
    if (!node.IsInService(chip) || std::ranges::count(replica.reset_chips(), chip) > 0) continue;
    if (out == chips.end()) return step::Suspect{chip, BERTH_RESET_DOMAIN, "a job does not end"};
    return step::Suspect{chip, BERTH_RESET_COMPUTE_UNIT,
                         "it shares a job with " + node.topology()[*out].id};
  }
  return std::nullopt;
}

Step StartWitness(const NodeState& node, const ModelVersion& version, const Replica& replica) {
  step::Start start = StartOn(Kind::kWitness, version, replica);
  for (const ChipIndex chip : replica.chips()) {
    for (const auto& [id, other] : node.versions()) {
      const Replica* neighbour = other.Attached(/*is_helper=*/false);
      if (id == version.id || neighbour == nullptr || neighbour->chips() != Chips{chip} ||
          !other.spec.assist_chip.empty())
        continue;
      start.action.neighbours.emplace(chip, id);
      break;
    }
  }
  return start;
}

std::optional<Step> PlanServing(const Survey& survey, const ModelVersion& version,
                                const Replica& replica) {
  if (replica.is_helper() || version.role != Role::kCandidate) {
    if (version.Attached(replica.is_helper()) != nullptr) return std::nullopt;
    return step::Attach{version.id, replica.id()};
  }
  // No request may reach a version whose load can still be refused.
  if (std::ranges::count(survey.OwnActionsOf(version.id), Kind::kCommit, &Action::kind) > 0)
    return std::nullopt;
  return step::Start{{.kind = Kind::kCommit, .version = version.id}};
}

}  // namespace

bool IsOnDrainedChip(const NodeState& node, const Replica& replica) {
  return std::ranges::any_of(replica.chips(),
                             [&](ChipIndex chip) { return node.chips()[chip].cordon.drained; });
}

std::optional<Step> PlanAbandonment(Survey& survey, const ModelVersion& version,
                                    const Replica& replica) {
  if (!replica.is_abandoned() && !IsUnwanted(survey, version, replica)) return std::nullopt;
  const bool is_stuck = replica.memory().counts_against_quota && survey.IsStuck(replica);
  if (replica.is_abandoned() && !is_stuck) return std::nullopt;
  return step::Abandon{version.id, replica.id(), is_stuck};
}

std::optional<Step> PlanReplica(Survey& survey, const ModelVersion& version,
                                const Replica& replica) {
  const Chips& chips = replica.chips();
  const auto is_fenced = [&](ChipIndex chip) { return survey.IsFenced(chip); };
  if (replica.state() == State::kServing) {
    if (!replica.has_fault() && !replica.is_abandoned() && std::ranges::none_of(chips, is_fenced))
      return std::nullopt;
    return StartOn(Kind::kDetach, version, replica);
  }
  if (replica.state() == State::kQuarantined) return PlanEndOfQuarantine(survey, replica);
  if (!replica.is_idle()) return std::nullopt;
  if (replica.is_abandoned()) {
    if (std::ranges::any_of(chips, is_fenced)) return std::nullopt;
    // A helper is given up at its first fault, and its chip must still be judged.
    if (replica.is_helper() && replica.dispute() != Replica::Dispute::kNone &&
        survey.AreUsable(chips) && survey.Claim(chips))
      return StartWitness(survey.node(), version, replica);
    return StartOn(Kind::kRelease, version, replica);
  }

  if (!survey.AreUsable(chips) || !version.attempts.verdict.ok()) return std::nullopt;
  if (replica.state() == State::kWarm) return PlanServing(survey, version, replica);
  // A new model's first golden also tries its helper.
  const bool awaits_helper = replica.state() == State::kLoaded && !replica.is_helper() &&
                             version.role == Role::kCandidate &&
                             !version.spec.assist_chip.empty() && !version.has_had_helper;
  if (awaits_helper || !survey.HasCome(version.attempts.retry_at) || !survey.Claim(chips))
    return std::nullopt;
  if (replica.dispute() != Replica::Dispute::kNone)
    return StartWitness(survey.node(), version, replica);
  return StartOn(replica.state() == State::kReserved ? Kind::kLoad : Kind::kGolden, version,
                 replica);
}

}  // namespace berth::control
