// The part of the planner that takes one replica through its lifecycle.

#ifndef BERTH_RUNTIME_CONTROL_REPLICA_PLANNER_H_
#define BERTH_RUNTIME_CONTROL_REPLICA_PLANNER_H_

#include <optional>

#include "runtime/control/survey.h"

namespace berth::control {

bool IsOnDrainedChip(const NodeState& node, const Replica& replica);

// Abandons the replica if it should not serve again.
std::optional<Step> PlanAbandonment(Survey& survey, const ModelVersion& version,
                                    const Replica& replica);

// The replica's next step, towards serving or towards its release.
std::optional<Step> PlanReplica(Survey& survey, const ModelVersion& version,
                                const Replica& replica);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_REPLICA_PLANNER_H_
