#include "runtime/control/planner.h"

#include "runtime/control/chip_planner.h"
#include "runtime/control/model_planner.h"
#include "runtime/control/survey.h"

namespace berth::control {

Plan MakePlan(const NodeState& node, Instant now) {
  Survey survey(node, now);
  // Chips go first, since their steps change which of them the models can use.
  std::vector<Step> steps = PlanCancellations(survey);
  if (steps.empty()) steps = PlanChips(survey);
  if (steps.empty()) steps = PlanModels(survey);
  return {std::move(steps), survey.wake_at()};
}

Instant Advance(NodeState& node, Instant now, const std::function<void(const Step&)>& carry_out) {
  while (true) {
    Plan plan = MakePlan(node, now);
    if (plan.steps.empty()) return plan.wake_at;
    for (Step& step : plan.steps) {
      node.Apply(step, now);
      carry_out(step);
    }
  }
}

}  // namespace berth::control
