#include "runtime/control/chip_planner.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace berth::control {
namespace {

using Kind = Action::Kind;

// Whether `holds` is true of some replica on the chips.
template <typename Predicate>
bool AnyReplicaOn(const NodeState& node, std::span<const ChipIndex> chips, const Predicate& holds) {
  for (const auto& [id, version] : node.versions()) {
    for (const Replica& replica : version.replicas) {
      if (holds(version, replica) && Overlap(replica.chips(), chips)) return true;
    }
  }
  return false;
}

// A reset waits for its reach to be cleared of jobs, but only briefly: whoever has not given up a
// job by then is stuck on another chip.
bool IsClearForReset(Survey& survey, const Chips& reach) {
  const NodeState& node = survey.node();
  for (const auto& [id, running] : node.actions()) {
    if (running.action.awaits_jobs() && Overlap(running.action.chips, reach) &&
        !survey.HasCome(running.cancelled_at.value() + node.policy().preemption_grace))
      return false;
  }
  return !AnyReplicaOn(node, reach, [](const ModelVersion&, const Replica& replica) {
    return replica.state() == Replica::State::kServing;
  });
}

std::optional<Step> PlanReset(Survey& survey, ChipIndex index) {
  const NodeState& node = survey.node();
  const ChipStatus& chip = node.chips()[index];
  const std::optional<uint32_t> level = chip.ladder.Next(node.topology()[index]);
  if (!level) return step::FailChip{index, "no reset cured it"};
  const Chips& reach = node.topology().Reach(index, *level);
  if (!survey.HasCome(chip.reset_at) || !IsClearForReset(survey, reach)) return std::nullopt;
  if (!survey.Claim(reach)) return std::nullopt;
  if (!chip.advice.empty()) return step::FailChip{index, "only an operator can cure that"};
  if (node.ResetSpendsBudget(index, *level) &&
      node.budget().Left(node.topology().DomainName(index), survey.now()) == 0) {
    return step::FailChip{index, absl::StrCat("its reset domain has used its budget of ",
                                              node.policy().reset_budget, " recoveries")};
  }
  return step::Start{{.kind = Kind::kReset, .chips = reach, .target = index, .level = *level}};
}

// A chip is back once its models are. It does not wait for one that is held up elsewhere.
bool IsRecovered(Survey& survey, ChipIndex chip) {
  const auto is_on_its_way = [&](const ModelVersion& version, const Replica& replica) {
    if (!replica.is_restoring() || replica.state() == Replica::State::kQuarantined ||
        !survey.AreUsable(replica.chips()))
      return false;
    const RunningAction* running = survey.ActionOn(replica.id());
    if (running != nullptr) return !running->cancelled_at;
    return replica.is_abandoned() ||
           (replica.state() != Replica::State::kWarm && version.attempts.retry_at <= survey.now());
  };
  const auto is_about_to_serve = [&](const ModelVersion& version, const Replica& replica) {
    return replica.is_restoring() && replica.state() == Replica::State::kWarm &&
           version.role != ModelVersion::Role::kCandidate && survey.AreUsable(replica.chips()) &&
           version.Attached(replica.is_helper()) == nullptr;
  };
  return !AnyReplicaOn(survey.node(), {&chip, 1}, is_on_its_way) &&
         !AnyReplicaOn(survey.node(), {&chip, 1}, is_about_to_serve);
}

}  // namespace

std::vector<Step> PlanCancellations(Survey& survey) {
  const NodeState& node = survey.node();
  std::vector<Step> steps;
  for (const auto& [id, running] : node.actions()) {
    const Action& action = running.action;
    if (!running.is_overdue && survey.HasCome(action.deadline)) {
      steps.emplace_back(step::Cancel{id, /*is_overdue=*/true});
      continue;
    }
    if (running.cancelled_at || action.kind == Kind::kReset) continue;
    const bool is_preempted = std::ranges::any_of(action.chips, [&](ChipIndex chip) {
      return survey.IsFenced(chip) || !node.IsInService(chip);
    });
    // A golden is left to end even so: giving up its job would call for a reset.
    const bool is_unwanted = action.kind == Kind::kLoad &&
                             node.versions().at(action.version).Get(action.replica).is_abandoned();
    if (is_preempted || is_unwanted) steps.emplace_back(step::Cancel{id});
  }
  return steps;
}

std::vector<Step> PlanChips(Survey& survey) {
  std::vector<Step> steps;
  for (ChipIndex index = 0; index < survey.node().chips().size(); ++index) {
    const ChipStatus& chip = survey.node().chips()[index];
    if (chip.condition != ChipStatus::Condition::kRecovering || chip.is_resetting) continue;
    if (chip.ladder.demanded()) {
      std::optional<Step> step = PlanReset(survey, index);
      if (!step) continue;
      // It may change the budget or the demands of other chips.
      steps.push_back(*std::move(step));
      break;
    }
    if (!survey.IsFenced(index) && IsRecovered(survey, index))
      steps.emplace_back(step::RecoverChip{index});
  }
  return steps;
}

}  // namespace berth::control
