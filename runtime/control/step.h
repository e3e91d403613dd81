// What the planner can decide. NodeState::Apply() records a step, and whoever drives the control
// plane then carries out its effect, if it has one beyond the state. No effect may block.

#ifndef BERTH_RUNTIME_CONTROL_STEP_H_
#define BERTH_RUNTIME_CONTROL_STEP_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "runtime/control/action.h"

namespace berth::control {
namespace step {

// Effect: the action runs, and NodeState::Finish() gets its outcome.
struct Start {
  Action action;
};
// Ends an action's claim. Effect: the action is asked to give up. It must still be finished.
struct Cancel {
  ActionId action{};
  bool is_overdue = false;  // Else a reset pre-empts it, or its result is no longer wanted.
};

// Adds a replica, and reserves its memory.
struct Reserve {
  VersionId version{};
  bool is_helper = false;
  Chips chips;
  std::vector<uint64_t> bytes;
};
// Effect: the executor gets the replica, and runs its requests there.
struct Attach {
  VersionId version{};
  ReplicaId replica{};
};
struct Abandon {
  VersionId version{};
  ReplicaId replica{};
  bool is_stuck = false;  // Its memory may never come back.
};
// Effect: the model's reports give the reason that it has no helper.
struct SkipHelper {
  VersionId version{};
  absl::Status why;
};

// Stops new requests. Effect: NodeState::NoteIdle() is called once the others have ended.
struct CloseIntake {
  VersionId version{};
  ModelVersion::ClosedFor reason{};
};
struct ReopenIntake {
  VersionId version{};
};
// Effect: the requests that are left at a closing deadline fail with `why`.
struct EndRequests {
  VersionId version{};
  absl::Status why;
};
// Refuses a candidate, or makes a model FAILED or SUSPENDED. Effect: its requests fail.
struct Stop {
  VersionId version{};
  absl::Status why;
  bool has_no_place = false;
};
// Adds a further replica of a model, as a version of its own.
struct AddFollower {
  VersionId leader{};
  uint32_t index = 0;
};
// Starts to unload a follower, which is out of date or is no longer wanted.
struct RetireFollower {
  VersionId version{};
  bool is_replaced = false;
};
// Lets a retiring version's name be used again, although some of its memory is stuck.
struct FreeName {
  VersionId version{};
};
// Effect: the executor and the open calbin are destroyed.
struct Remove {
  VersionId version{};
};

// Asks for a reset for the sake of another chip's job, at no cost to the budget.
struct Suspect {
  ChipIndex chip = 0;
  uint32_t level = 0;
  std::string reason;
};
struct FailChip {
  ChipIndex chip = 0;
  std::string why;
};
struct RecoverChip {
  ChipIndex chip = 0;
};

}  // namespace step

using Step =
    std::variant<step::Start, step::Cancel, step::Reserve, step::Attach, step::Abandon,
                 step::SkipHelper, step::CloseIntake, step::ReopenIntake, step::EndRequests,
                 step::Stop, step::AddFollower, step::RetireFollower, step::FreeName, step::Remove,
                 step::Suspect, step::FailChip, step::RecoverChip>;

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_STEP_H_
