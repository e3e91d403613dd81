// What must be true of a control plane. Each returns what is wrong, or else an empty string. They
// work from the node's plain facts, and share no code with the planner.

#ifndef BERTH_RUNTIME_CONTROL_SIMULATION_INVARIANTS_H_
#define BERTH_RUNTIME_CONTROL_SIMULATION_INVARIANTS_H_

#include <map>
#include <string>

#include "runtime/control/node_state.h"
#include "runtime/control/simulation/hardware.h"

namespace berth::control {

// No chip and no quota is promised more than it has, and the ledger agrees with the replicas.
std::string CheckMemory(const NodeState& node);

// Exclusive actions do not share chips, and a replica's actions touch only the replica's chips.
std::string CheckClaims(const NodeState& node);

// Once the planner has no step left, no work is waiting unless something on its own chips is.
std::string CheckIndependence(const NodeState& node, Instant now);

// With no fault left and no action running: every chip has recovered or failed, every load and
// unload has ended, every good model that has a place is serving, and no memory is lost.
std::string CheckSettled(const NodeState& node, const SimulatedHardware& hardware,
                         const std::map<std::string, SimulatedCalbin>& calbins);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_SIMULATION_INVARIANTS_H_
