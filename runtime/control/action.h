// An action is a piece of work that calls a driver or touches the disk. It runs on a thread of its
// own, and its Outcome is all that the control plane learns of it.

#ifndef BERTH_RUNTIME_CONTROL_ACTION_H_
#define BERTH_RUNTIME_CONTROL_ACTION_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "runtime/control/model_version.h"
#include "runtime/control/policy.h"
#include "runtime/control/topology.h"

namespace berth::control {

enum class ActionId : uint64_t {};

struct Action {
  enum class Kind {
    kOpen,     // Opens a stored model's calbin.
    kMeasure,  // Asks a driver what the calbin would take on one device.
    kLoad,     // Frees what the replica has on its chips, and copies its weights there.
    kGolden,   // Gives the replica fresh job buffers, and runs its golden.
    kWitness,  // Runs a model that is known to be good on each of the replica's chips.
    kDetach,   // Takes the replica from the executor, once its jobs have ended.
    kRelease,  // Frees the replica.
    kCommit,   // Stores a candidate as its name's model.
    kReset,
  };

  // Whether no other such action may run on its chips. The others are brief, and need not wait.
  bool is_exclusive() const {
    return kind == Kind::kLoad || kind == Kind::kGolden || kind == Kind::kWitness ||
           kind == Kind::kReset;
  }
  // Whether it may be waiting for a job, which cancelling it gives up.
  bool awaits_jobs() const {
    return kind == Kind::kGolden || kind == Kind::kWitness || kind == Kind::kDetach;
  }

  Kind kind{};
  // Its claim: the only chips that it calls or waits for. For a reset, the whole reach.
  Chips chips;
  VersionId version{};
  ReplicaId replica{};
  ChipIndex target = 0;  // These two are for a reset.
  uint32_t level = 0;
  // For a witness: other models that serve on its chips, whose goldens can stand in for it.
  std::map<ChipIndex, VersionId> neighbours;

  // NodeState fills in the rest when the action starts.
  ActionId id{};
  Instant began;
  Instant deadline;
  Chips reset_chips;                   // Those where the replica's old jobs have surely ended.
  uint64_t generation = 0;             // For a golden.
  std::vector<uint64_t> witness_room;  // By chip: what is reserved beyond the replica's own.
};

// What a driver says of a chip.
struct ChipHealth {
  ChipIndex chip = 0;
  bool is_well = true;
  uint32_t reset_level = 0;  // The least that can cure it.
  std::string reason;
  std::string advice;  // Set if only an operator can cure it.
  // The chip's ChipStatus::epoch from before the driver was asked. An older answer may predate a
  // reset, and is ignored.
  uint64_t epoch = 0;
};

// Why a job gave no valid output.
struct JobFault {
  enum class Kind {
    kRefused,       // The driver did not take it.
    kFailed,        // Its completion carried an error.
    kTimedOut,      // `stuck_chips` made no progress.
    kWrongNumbers,  // A golden did not match.
  };

  Kind kind{};
  absl::Status cause;
  Chips stuck_chips;
};

struct Outcome {
  enum class Verdict { kPassed, kFailed, kUnknown };

  absl::Status status;  // An error of the action itself, as opposed to a job's.
  std::optional<JobFault> fault;
  // A chip may still be running one of the replica's jobs.
  bool job_may_be_running = false;
  std::vector<ChipHealth> health;  // Of the action's chips, when it ended.

  CalbinShape shape;               // Of an open.
  Measurement measurement;         // Of a measure.
  std::vector<Verdict> verdicts;   // Of a witness, by chip.
  bool freed_weights = false;      // A witness needed the replica's room.
  bool helper_had_worked = false;  // Of a helper's detach.
  std::string health_before;       // Of a reset: "lost, with 2 jobs in flight".
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_ACTION_H_
