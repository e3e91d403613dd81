// Drives the real planner, NodeState and ledger through one random history, on one thread and with
// a fake clock: loads, swaps, unloads, drains, faults, frozen drivers, bad calbins, missing files,
// failing disks, crashes and restarts. Then the faults stop, and the node must settle.

#ifndef BERTH_RUNTIME_CONTROL_SIMULATION_SCENARIO_H_
#define BERTH_RUNTIME_CONTROL_SIMULATION_SCENARIO_H_

#include <cstdint>
#include <ostream>
#include <string>

namespace berth::control {

// What the scenarios have been through, so that a test can tell that they are not trivial.
struct Coverage {
  uint64_t steps = 0;
  uint64_t loads = 0;
  uint64_t swaps_in_place = 0;
  uint64_t moves = 0;
  uint64_t resets = 0;
  uint64_t witnesses = 0;
  uint64_t preemptions = 0;
  uint64_t overdue_actions = 0;
  uint64_t failed_chips = 0;
  uint64_t comebacks = 0;  // Of models that had stopped.
  uint64_t crashes = 0;
};

// Returns the first invariant that was broken (see invariants.h), or else an empty string. The same
// seed gives the same history, which is written to `trace` if there is one.
std::string RunScenario(uint32_t seed, Coverage& coverage, std::ostream* trace = nullptr);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_SIMULATION_SCENARIO_H_
