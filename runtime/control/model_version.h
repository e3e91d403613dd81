#ifndef BERTH_RUNTIME_CONTROL_MODEL_VERSION_H_
#define BERTH_RUNTIME_CONTROL_MODEL_VERSION_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/control/policy.h"
#include "runtime/control/replica.h"
#include "runtime/control/states.h"
#include "runtime/control/wanted.h"

namespace berth::control {

enum class VersionId : uint64_t {};

// What a calbin asks of a placement, which is known once the file is open.
struct CalbinShape {
  size_t chip_count = 1;
  bool needs_links = false;
};

// What a calbin takes on a chip of one device, as the driver has measured it, or why it cannot run
// there.
struct Measurement {
  std::vector<absl::StatusOr<uint64_t>> by_logical_chip;
  absl::StatusOr<uint64_t> helper = uint64_t{0};
};

// One load of one calbin under a name, with its executor. It has one replica, and two during a
// move. So a model with several replicas has a version for each. It outlasts resets and moves. Only
// NodeState changes one.
struct ModelVersion {
  enum class Role {
    kCandidate,  // Its load has not been acknowledged, and can still be refused.
    kCurrent,    // It is stored, and its name's requests go to it.
    kRetiring,   // It was replaced, unloaded or refused.
  };
  enum class Intake {
    kOpen,
    kClosing,  // It takes no new request. Those that it has may go on until `close_by`.
    kClosed,   // It has no request.
  };
  enum class ClosedFor { kDrain, kSwap, kEviction, kRetirement };

  // What has gone wrong since it last served.
  struct Attempts {
    int errors = 0;         // Transient ones, such as a failed allocation.
    int wrong_goldens = 0;  // On chips that then passed the witness.
    int harm = 0;           // Resets that its golden caused, on chips that then passed the witness.
    int stops = 0;
    absl::Status last_fault;
    absl::Status verdict;  // Once trying again at once cannot help.
    milliseconds longest_backoff{};
    Instant retry_at;
  };

  // It found no place, and looks again when NodeState::capacity_epoch() changes, or at `retry_at`.
  struct Unplaced {
    uint64_t epoch = 0;
    Instant retry_at;
  };

  // The newest that is not abandoned, or null.
  const Replica* Newest(bool is_helper) const;
  // The one that the executor has, or null.
  const Replica* Attached(bool is_helper) const;
  const Replica& Get(ReplicaId replica) const;

  bool is_stopped() const { return !failure.ok(); }
  bool takes_requests() const {
    return role == Role::kCurrent && intake == Intake::kOpen && shape && !is_stopped();
  }
  // It is making room for its replacement, and its name's new requests wait for that.
  bool is_swapping() const {
    return role == Role::kCurrent && intake != Intake::kOpen && closed_for == ClosedFor::kSwap;
  }
  // It gives up its room once its requests have ended, and new ones wait for that.
  bool is_being_evicted() const {
    return role == Role::kCurrent && intake != Intake::kOpen && closed_for == ClosedFor::kEviction;
  }
  // It is on demand, and needs no chip now.
  bool is_asleep() const {
    return idle_since && !is_stopped() && Newest(/*is_helper=*/false) == nullptr;
  }
  ModelState ShownState() const;
  // What a request that it cannot take is told.
  absl::Status Unavailability() const;

  VersionId id{};
  ModelSpec spec;
  Role role = Role::kCandidate;
  std::optional<CalbinShape> shape;                 // Null until the calbin is open.
  std::map<std::string, Measurement> measurements;  // By device.
  std::vector<Replica> replicas;                    // Oldest first.
  std::vector<std::string> last_chips;              // Where it last served.
  uint64_t generation = 0;                          // 0 until it has served in this process.
  uint64_t warm_generation = 0;                     // That of its latest golden.
  bool is_new = true;                               // It has never served, in any process.

  Intake intake = Intake::kOpen;
  ClosedFor closed_for = ClosedFor::kDrain;
  Instant close_by;
  std::string closing_reason;  // "the model was replaced"

  // Only for a model on demand. The first is null while it has requests.
  std::optional<Instant> idle_since;
  Instant wanted_since;
  bool is_waking = false;  // It has not served since a request found it asleep.

  Attempts attempts;
  absl::Status failure;  // Why it is FAILED or SUSPENDED, or why its load was refused.
  bool is_suspended = false;
  bool must_reopen = false;  // Its file was found damaged.
  std::optional<Unplaced> unplaced;
  // It is stopped, and there is cause to think that the next try will succeed.
  bool is_returning = false;

  Instant helper_retry_at;
  std::optional<Unplaced> helper_unplaced;
  bool has_had_helper = false;
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_MODEL_VERSION_H_
