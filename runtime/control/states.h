// The states and events that an operator sees. docs/operations.md explains them.

#ifndef BERTH_RUNTIME_CONTROL_STATES_H_
#define BERTH_RUNTIME_CONTROL_STATES_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace berth {

enum class ModelState {
  kValidating,   // Its calbin and its room are being checked.
  kConfiguring,  // It is being copied to its chips.
  kWarming,      // Its golden is running.
  kReady,
  kRecovering,  // It was ready, and is being restored. Requests wait.
  kDraining,    // It finishes its requests, and takes no new ones.
  kUnloading,   // Its memory is being freed.
  kSuspended,   // Its chip is drained, and it has nowhere else to go.
  kFailed,      // It is not serving, and its reason says why. It is tried again.
  kStandby,     // It is on demand, and is loaded at its next request.
};

enum class ChipState {
  kHealthy,
  kCordoned,    // Healthy, and closed to new models.
  kDrained,     // Cordoned, and cleared of its models.
  kRecovering,  // Quarantined after a fault, while it is reset and checked.
  kFailed,      // Out of service until an operator resets it.
  kAbsent,      // The state folder knows its card, and no driver has it now.
};

// "READY", "HEALTHY".
std::string_view NameOf(ModelState state);
std::string_view NameOf(ChipState state);

struct Event {
  uint64_t sequence = 0;  // From 1.
  std::chrono::system_clock::time_point time;
  std::string kind;     // "chip_reset"
  std::string subject;  // A chip, a model or a virtual device.
  std::string message;
  bool is_warning = false;
  std::string owner;  // Of the model or the request. Empty for the node's own events.
  std::vector<std::string> requests;  // The ids of those that it concerns.
};

}  // namespace berth

#endif  // BERTH_RUNTIME_CONTROL_STATES_H_
