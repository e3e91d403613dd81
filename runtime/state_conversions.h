// Between the runtime's own types and those of the state folder.

#ifndef BERTH_RUNTIME_STATE_CONVERSIONS_H_
#define BERTH_RUNTIME_STATE_CONVERSIONS_H_

#include <span>
#include <string>
#include <vector>

#include "proto/state.pb.h"
#include "runtime/control/node_state.h"
#include "runtime/device_names.h"
#include "runtime/reports.h"

namespace berth {

state::Event ToStored(const Event& event);
state::VirtualDevice ToStored(const VirtualDevice& device);
state::Model ToStored(const ModelSpec& spec, std::span<const std::string> chips);

// Every chip's failure, and every domain's recoveries.
void AddChipHistory(const control::NodeState& node, state::Observations& observed);

// Brings a state of an older format up to date.
void Migrate(state::State& state);

// Drops the cards that are not among `present`, if an operator has drained them and nothing is
// pinned to them. Returns the cards that are still known.
std::vector<DeviceName> KnownDevices(state::State& state, std::span<const std::string> present);
// Records the devices that have a hardware id.
void SetDevices(std::span<const DeviceReport> devices, state::State& state);

std::vector<Event> EventsOf(const state::State& state);

// Gives a new NodeState all that is stored. Returns the version of each of the state's models.
std::vector<control::VersionId> Restore(const state::State& state, control::NodeState& node);

}  // namespace berth

#endif  // BERTH_RUNTIME_STATE_CONVERSIONS_H_
