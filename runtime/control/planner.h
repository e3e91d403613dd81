// Decides what a node does next. A load, a recovery, a move, a drain and a restart are all the same
// question: what brings the observed state nearer to the wanted one?

#ifndef BERTH_RUNTIME_CONTROL_PLANNER_H_
#define BERTH_RUNTIME_CONTROL_PLANNER_H_

#include <functional>
#include <vector>

#include "runtime/control/node_state.h"

namespace berth::control {

struct Plan {
  // All can be applied, in this order, to the state that they were planned for.
  std::vector<Step> steps;
  // If there is no step: when time alone will give one.
  Instant wake_at = Instant::max();
};

// A pure function: it does no I/O, takes no lock and reads no clock.
Plan MakePlan(const NodeState& node, Instant now);

// Plans and applies steps until there are none, and passes each to `carry_out` once it is applied.
// Call it after each change to `node`, and again at the time that it returns.
Instant Advance(NodeState& node, Instant now, const std::function<void(const Step&)>& carry_out);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_PLANNER_H_
