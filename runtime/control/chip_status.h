#ifndef BERTH_RUNTIME_CONTROL_CHIP_STATUS_H_
#define BERTH_RUNTIME_CONTROL_CHIP_STATUS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/control/policy.h"
#include "runtime/control/reset_policy.h"
#include "runtime/control/wanted.h"

namespace berth::control {

// What is wanted of one chip, and how its recovery stands. Only NodeState changes one.
struct ChipStatus {
  enum class Condition {
    kHealthy,
    kRecovering,  // From a fault until it has been reset and its models are back.
    kFailed,
  };

  Cordon cordon;
  std::string holder;  // The exclusive virtual device that has it, if any.

  Condition condition = Condition::kHealthy;
  std::string reason;   // It names no model, so that any owner may read it.
  std::string culprit;  // The model whose job showed the fault, for operators alone.
  std::string advice;   // Its driver's, for a fault that no reset can cure.
  uint64_t faults = 0;
  Instant troubled_since;               // When it last stopped being healthy.
  std::optional<Instant> silent_since;  // Set while its driver does not answer.

  ResetLadder ladder;
  Instant reset_at;               // A reset that failed is not repeated at once.
  int host_errors = 0;            // Resets in a row that failed for want of the host's resources.
  bool spends_budget = false;     // Its next reset counts against its domain's budget.
  bool has_spent_budget = false;  // One has, in this recovery.
  bool is_resetting = false;      // A reset that reaches it is running.
  uint64_t epoch = 0;             // Rises when such a reset begins or ends.
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_CHIP_STATUS_H_
