#include "runtime/control/survey.h"

#include <algorithm>

namespace berth::control {

Survey::Survey(const NodeState& node, Instant now)
    : node_(node), now_(now), chips_(node.topology().size()) {
  for (ChipIndex index = 0; index < chips_.size(); ++index) {
    const ChipStatus& chip = node.chips()[index];
    if (chip.is_resetting || chip.ladder.demanded()) chips_[index].is_fenced = true;
    if (chip.is_resetting || !chip.ladder.demanded()) continue;
    if (const std::optional<uint32_t> level = chip.ladder.Next(node.topology()[index])) {
      for (const ChipIndex other : node.topology().Reach(index, *level))
        chips_[other].is_fenced = true;
    }
  }
  for (const auto& [id, running] : node.actions()) {
    const Action& action = running.action;
    if (action.replica != ReplicaId{}) {
      on_replicas_[action.replica] = &running;
    } else if (action.version != VersionId{}) {
      on_versions_.emplace(action.version, &action);
    }
    if (!action.is_exclusive() || running.cancelled_at) continue;
    for (const ChipIndex chip : action.chips) chips_[chip].claimed_since = action.began;
  }
}

bool Survey::HasCome(Instant time) {
  if (time > now_) wake_at_ = std::min(wake_at_, time);
  return time <= now_;
}

bool Survey::IsUsable(ChipIndex chip) const {
  return node_.IsInService(chip) && !IsFenced(chip) && !node_.chips()[chip].silent_since;
}

bool Survey::AreUsable(const Chips& chips) const {
  return std::ranges::all_of(chips, [&](ChipIndex chip) { return IsUsable(chip); });
}

bool Survey::IsLongTroubled(ChipIndex index) {
  const ChipStatus& chip = node_.chips()[index];
  const milliseconds patience = node_.policy().move_after;
  if (chip.silent_since && HasCome(*chip.silent_since + patience)) return true;
  return IsFenced(index) && chip.condition != ChipStatus::Condition::kHealthy &&
         HasCome(chip.troubled_since + patience);
}

bool Survey::IsBusy(ChipIndex chip) const {
  const std::optional<Instant>& since = chips_[chip].claimed_since;
  return since && now_ - *since >= node_.policy().busy_after;
}

bool Survey::Claim(const Chips& chips) {
  const auto is_claimed = [&](ChipIndex chip) { return chips_[chip].claimed_since.has_value(); };
  if (std::ranges::any_of(chips, is_claimed)) return false;
  for (const ChipIndex chip : chips) chips_[chip].claimed_since = now_;
  return true;
}

const RunningAction* Survey::ActionOn(ReplicaId replica) const {
  const auto found = on_replicas_.find(replica);
  return found != on_replicas_.end() ? found->second : nullptr;
}

std::vector<const Action*> Survey::OwnActionsOf(VersionId version) const {
  std::vector<const Action*> actions;
  for (auto [next, end] = on_versions_.equal_range(version); next != end; ++next)
    actions.push_back(next->second);
  return actions;
}

bool Survey::IsStuck(const Replica& replica) {
  const RunningAction* running = ActionOn(replica.id());
  if (running != nullptr && running->cancelled_at &&
      HasCome(*running->cancelled_at + node_.policy().move_after))
    return true;
  return std::ranges::any_of(replica.chips(), [&](ChipIndex chip) {
    return IsLongTroubled(chip) ||
           (replica.state() == Replica::State::kQuarantined && !node_.IsInService(chip));
  });
}

}  // namespace berth::control
