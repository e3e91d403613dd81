// The part of the planner that ends claims, and resets, fails and recovers chips.

#ifndef BERTH_RUNTIME_CONTROL_CHIP_PLANNER_H_
#define BERTH_RUNTIME_CONTROL_CHIP_PLANNER_H_

#include <vector>

#include "runtime/control/survey.h"

namespace berth::control {

// Cancels the actions that are overdue, and those that a reset pre-empts.
std::vector<Step> PlanCancellations(Survey& survey);

// There must be no cancellation left to make.
std::vector<Step> PlanChips(Survey& survey);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_CHIP_PLANNER_H_
