// The deadlines, retry limits and back-off rules of the control plane.

#ifndef BERTH_RUNTIME_CONTROL_POLICY_H_
#define BERTH_RUNTIME_CONTROL_POLICY_H_

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace berth::control {

// The control plane reads no clock: each call is told the time. It is calendar time, because reset
// budgets outlast the process.
using Instant = std::chrono::system_clock::time_point;
using std::chrono::milliseconds;

struct Policy {
  // An action that overruns its deadline is given up, and its claim on its chips ends.
  milliseconds reset_timeout = std::chrono::seconds(60);
  milliseconds action_timeout = std::chrono::minutes(10);  // A load has 1 s more for each 10 MiB.

  // How long requests may go on once their model is unloaded or its chip is drained.
  milliseconds drain_timeout = std::chrono::seconds(30);
  // The same once their model is replaced.
  milliseconds replace_timeout = std::chrono::minutes(5);
  // How long a helper that never worked is left alone.
  milliseconds helper_retry = std::chrono::seconds(60);

  // How long a reset waits for the interrupted jobs in its reach to be given up. One that takes
  // longer is stuck on some other chip.
  milliseconds preemption_grace = milliseconds(100);
  // Placement avoids a chip on which one action has been running for this long.
  milliseconds busy_after = milliseconds(250);
  // How long an unpinned model waits for its own chip before it looks for another.
  milliseconds move_after = std::chrono::seconds(2);

  // How long an on-demand model waits for others to become idle, before it has a busy one stop
  // taking requests.
  milliseconds eviction_patience = std::chrono::seconds(5);

  // A reset domain that needs more recoveries than this within the window leaves service.
  uint32_t reset_budget = 10;
  milliseconds reset_window = std::chrono::minutes(10);
};

// How many transient errors in a row end a load, and how many make a stored model FAILED. The
// second limit is reached after about 13 s, during which the model's requests wait.
inline constexpr int kMaxLoadErrors = 4;
inline constexpr int kMaxRestoreErrors = 10;
// How many resets a calbin that has never passed its golden may cause, if the witness then passes.
inline constexpr int kMaxHarm = 3;

// The delay before retry number `attempt`, from 1: `first`, and then twice as long each time.
inline milliseconds Backoff(int attempt, milliseconds first, milliseconds longest) {
  return std::min(first * (int64_t{1} << std::clamp(attempt - 1, 0, 20)), longest);
}

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_POLICY_H_
