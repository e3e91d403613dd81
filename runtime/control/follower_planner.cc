#include "runtime/control/follower_planner.h"

#include <algorithm>

namespace berth::control {
namespace {

bool IsUpToDate(const ModelVersion& version, const ModelVersion& leader) {
  const uint32_t index = version.spec.replica;
  return version.role == ModelVersion::Role::kCurrent &&
         (index == 0 ||
          (index < leader.spec.replicas && version.spec == leader.spec.ForFollower(index)));
}

bool MayRoll(const NodeState& node, const ModelVersion& leader) {
  const std::vector<const ModelVersion*> all = node.ReplicasOf(leader.spec.name);
  return all.size() >= leader.spec.replicas &&
         std::ranges::all_of(all, [&](const ModelVersion* one) {
           return !node.models().at(one->spec.key()).is_busy() &&
                  (!IsUpToDate(*one, leader) || one->ShownState() == ModelState::kReady);
         });
}

}  // namespace

std::optional<Step> PlanFollowers(const NodeState& node, const ModelVersion& version) {
  const ModelSpec& spec = version.spec;
  if (version.role != ModelVersion::Role::kCurrent) return std::nullopt;
  if (spec.replica == 0) {
    // The leader has the first choice of chips.
    if (version.replicas.empty() && !version.is_stopped()) return std::nullopt;
    for (uint32_t index = 1; index < spec.replicas; ++index) {
      if (!node.models().contains(ModelSpec::KeyOf(spec.name, index)))
        return step::AddFollower{version.id, index};
    }
    return std::nullopt;
  }
  const ModelVersion* leader = node.Current(spec.name);
  if (leader == nullptr) return step::RetireFollower{version.id};
  if (IsUpToDate(version, *leader)) return std::nullopt;
  if (!version.is_stopped() && spec.replica < leader->spec.replicas && !MayRoll(node, *leader))
    return std::nullopt;
  return step::RetireFollower{version.id, /*is_replaced=*/true};
}

bool HaveFollowersSettled(const NodeState& node, const std::string& name) {
  const std::vector<const ModelVersion*> all = node.ReplicasOf(name);
  const ModelVersion* leader = node.Current(name);
  if (leader == nullptr)
    return std::ranges::none_of(all, [](const ModelVersion* one) { return one->spec.replica > 0; });
  const auto has_failed = [&](const ModelVersion* one) {
    return IsUpToDate(*one, *leader) && one->is_stopped();
  };
  const auto has_served = [&](const ModelVersion* one) {
    return one == leader || (IsUpToDate(*one, *leader) && one->generation > 0);
  };
  return std::ranges::any_of(all, has_failed) ||
         (all.size() == leader->spec.replicas && std::ranges::all_of(all, has_served));
}

}  // namespace berth::control
