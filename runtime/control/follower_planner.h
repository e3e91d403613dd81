// Keeps a model's further replicas in step with its first.

#ifndef BERTH_RUNTIME_CONTROL_FOLLOWER_PLANNER_H_
#define BERTH_RUNTIME_CONTROL_FOLLOWER_PLANNER_H_

#include <optional>

#include "runtime/control/node_state.h"

namespace berth::control {

// Adds the followers that a leader lacks, and retires a follower that is not wanted. Those that are
// out of date go one at a time, each once all that are up to date are ready.
std::optional<Step> PlanFollowers(const NodeState& node, const ModelVersion& version);

// Whether there is nothing more to do for the followers of this name: all are as its leader wants
// them and have served, or one has failed. If there is no leader, whether all have gone.
bool HaveFollowersSettled(const NodeState& node, const std::string& name);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_FOLLOWER_PLANNER_H_
