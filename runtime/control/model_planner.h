// The part of the planner that places, loads, moves, swaps and frees models.

#ifndef BERTH_RUNTIME_CONTROL_MODEL_PLANNER_H_
#define BERTH_RUNTIME_CONTROL_MODEL_PLANNER_H_

#include <vector>

#include "runtime/control/survey.h"

namespace berth::control {

// At most one step for each version. Models that were serving come before new loads, both for
// memory and for a chip's time.
std::vector<Step> PlanModels(Survey& survey);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_MODEL_PLANNER_H_
