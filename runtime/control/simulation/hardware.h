#ifndef BERTH_RUNTIME_CONTROL_SIMULATION_HARDWARE_H_
#define BERTH_RUNTIME_CONTROL_SIMULATION_HARDWARE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/control/node_state.h"

namespace berth::control {

// A calbin, as far as a simulation cares.
struct SimulatedCalbin {
  enum class Golden {
    kRight,
    kWrong,       // It gives wrong numbers on any chip.
    kFaultsChip,  // It raises an exception on a healthy chip.
    kHangsChip,
  };

  uint64_t bytes = 0;  // On each of its chips.
  size_t chips = 1;
  Golden golden = Golden::kRight;
  bool is_missing = false;
};

// What is really so on a simulated node, which the control plane learns only through outcomes and
// observations. It also notices when the control plane misuses a chip.
class SimulatedHardware {
 public:
  enum class Ailment {
    kNone,
    kFaulted,  // The driver reports these two.
    kLost,
    kHung,  // These two show only in a job.
    kCorrupt,
  };
  struct Chip {
    Ailment ailment = Ailment::kNone;
    bool is_dead = false;    // No reset cures it.
    int failing_resets = 0;  // This many of its next resets fail.
    int failing_loads = 0;
    int glitches = 0;      // This many of its next jobs give wrong numbers.
    Instant frozen_until;  // Until then, no driver call on it returns.
  };

  static constexpr uint64_t kHelperBytes = 10;

  // The arguments must outlive it. `violation` is set to the first misuse.
  SimulatedHardware(const Topology& topology, std::map<std::string, SimulatedCalbin>& calbins,
                    std::string& violation)
      : topology_(topology), calbins_(calbins), violation_(violation), chips_(topology.size()) {}

  Chip& chip(ChipIndex index) { return chips_[index]; }
  // Losing a chip loses all that its domain reset reaches.
  void Afflict(ChipIndex chip, Ailment ailment);
  // The server has died, and so have its workers and all that they had on the chips.
  void Restart();

  ChipHealth Health(const NodeState& node, ChipIndex chip) const;
  // What a job on these chips would meet.
  std::optional<JobFault> FaultOn(const Chips& chips);
  bool IsAilingAny(const Chips& chips) const;
  Instant FrozenUntil(const Chips& chips) const;
  uint64_t BytesOn(ChipIndex chip) const;

  // An action takes its memory when it begins, and has its other effects when it ends.
  void Begin(const NodeState& node, const Action& action);
  Outcome End(const NodeState& node, const Action& action, bool is_cancelled);
  void Attach(const NodeState& node, const step::Attach& attach);
  // The executor has met this, and hands it over at the replica's detach.
  void SetFault(ReplicaId replica, JobFault fault) { replicas_[replica].fault = std::move(fault); }

 private:
  struct Resident {
    Chips chips;
    uint64_t bytes = 0;
    bool has_weights = false;
    bool has_passed = false;  // Its golden, since its chips were last reset.
    bool has_job = false;     // One that was given up, and that a hung chip still holds.
    std::optional<JobFault> fault;
  };

  absl::Status Reset(const Action& action);
  Outcome EndOnReplica(const NodeState& node, const Action& action, bool is_cancelled);
  bool EndOldJob(const Action& action, Resident& resident);
  void RunJob(Resident& resident, std::optional<JobFault> fault, bool is_cancelled,
              Outcome& outcome) const;
  void Report(const std::string& what);

  const Topology& topology_;
  std::map<std::string, SimulatedCalbin>& calbins_;
  std::string& violation_;
  std::vector<Chip> chips_;
  std::map<ReplicaId, Resident> replicas_;
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_SIMULATION_HARDWARE_H_
