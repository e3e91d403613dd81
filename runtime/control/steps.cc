// The part of NodeState that records the planner's steps for actions and models. The steps for
// chips are in resets.cc.

#include <algorithm>

#include "absl/log/check.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "runtime/control/node_state.h"

namespace berth::control {
namespace {

using Intake = ModelVersion::Intake;
using Kind = Action::Kind;
using Role = ModelVersion::Role;

// More than the witness takes on any driver.
constexpr uint64_t kWitnessBytes = 4 * kMiB;
constexpr uint64_t kSlowestLoadPerSecond = 10 * kMiB;
constexpr auto kPlacementRetry = std::chrono::minutes(1);

}  // namespace

void NodeState::Apply(Step& step, Instant now) {
  std::visit([&](auto& alternative) { Do(alternative, now); }, step);
}

void NodeState::Do(step::Start& start, Instant now) {
  Action& action = start.action;
  action.id = ActionId{++last_id_};
  action.began = now;
  switch (action.kind) {
    case Kind::kCommit:
      action.deadline = Instant::max();  // A write cannot be taken back, so it must be awaited.
      break;
    case Kind::kLoad:
      action.deadline =
          now + policy_.action_timeout +
          std::chrono::seconds(ReplicaOf(action.version, action.replica).memory().total_bytes() /
                               kSlowestLoadPerSecond);
      break;
    case Kind::kReset:
      // The driver's wrapper gives up by itself at the timeout, and has the better message.
      action.deadline = now + policy_.reset_timeout + std::chrono::seconds(1);
      break;
    default:
      action.deadline = now + policy_.action_timeout;
  }
  if (action.replica != ReplicaId{}) BeginOnReplica(action);
  RunningAction& running = actions_[action.id] = {.action = action};
  if (action.kind == Kind::kReset) BeginReset(running, now);
}

void NodeState::BeginOnReplica(Action& action) {
  Replica& replica = ReplicaOf(action.version, action.replica);
  action.reset_chips = replica.reset_chips();
  switch (action.kind) {
    case Kind::kLoad:
      return replica.BeginLoad();
    case Kind::kGolden:
      if (!replica.is_helper()) action.generation = ++last_generation_;
      return replica.BeginGolden();
    case Kind::kWitness:
      if (replica.witness_room() != nullptr) {
        action.witness_room = replica.witness_room()->entry().bytes;
        return replica.BeginWitness(nullptr);
      }
      for (const ChipIndex chip : action.chips)
        action.witness_room.push_back(std::min(ledger_.FreeBytes(chip), kWitnessBytes));
      return replica.BeginWitness(ledger_.Reserve({.model = replica.memory().model,
                                                   .chips = action.chips,
                                                   .bytes = action.witness_room,
                                                   .counts_against_quota = false}));
    case Kind::kDetach:
      // Those were of a move that failed while this replica served.
      if (!replica.is_helper()) versions_.at(action.version).attempts = {};
      return replica.BeginDetach();
    default:
      CHECK(action.kind == Kind::kRelease);
      return replica.BeginRelease();
  }
}

void NodeState::Do(const step::Cancel& cancel, Instant now) {
  RunningAction& running = actions_.at(cancel.action);
  const bool was_wanted = !running.cancelled_at;
  if (was_wanted) running.cancelled_at = now;
  if (!cancel.is_overdue) return;
  running.is_overdue = true;
  if (running.action.kind == Kind::kReset)
    return EndReset(running, {.status = absl::DeadlineExceededError("it does not end")}, now);
  if (was_wanted) GiveUp(running.action, now);
}

void NodeState::GiveUp(const Action& action, Instant now) {
  ModelVersion& version = versions_.at(action.version);
  const absl::Status why = Error(
      absl::StatusCode::kDeadlineExceeded, action.chips.empty() ? "its file" : "the driver",
      " did not answer within ", (action.deadline - action.began) / std::chrono::seconds(1), " s");
  if (action.kind != Kind::kDetach && action.kind != Kind::kRelease)
    CountError(version, action.chips, why, now);
  // The disk may be what is slow, so the chips are not charged.
  for (const ChipIndex chip : action.chips) {
    SuspectChip(chip,
                {.level = BERTH_RESET_DOMAIN,
                 .reason = std::string(why.message()),
                 .culprit = version.spec.name,
                 .spends_budget = false},
                now);
  }
}

void NodeState::Do(const step::Reserve& reserve, Instant /*now*/) {
  ModelVersion& version = versions_.at(reserve.version);
  version.replicas.emplace_back(
      ReplicaId{++last_id_}, reserve.is_helper,
      ledger_.Reserve({.model = &version.spec, .chips = reserve.chips, .bytes = reserve.bytes}));
  if (reserve.is_helper) {
    version.helper_unplaced.reset();
  } else if (std::exchange(version.unplaced, std::nullopt)) {
    version.is_returning = true;
  }
}

void NodeState::Do(const step::Attach& attach, Instant /*now*/) {
  ModelVersion& version = versions_.at(attach.version);
  Replica& replica = ReplicaOf(attach.version, attach.replica);
  CHECK(version.Attached(replica.is_helper()) == nullptr);
  replica.Attach();
  if (replica.is_helper()) {
    version.has_had_helper = true;
    return Note("model_helper_loaded", version.spec, "it is on " + version.spec.assist_chip);
  }
  version.generation = version.warm_generation;
  version.last_chips = topology_.Ids(replica.chips());
  version.attempts = {};
  version.failure = absl::OkStatus();
  version.is_suspended = version.is_returning = false;
  version.is_new |= std::exchange(version.is_waking, false);
  unsaved_.placements.insert(version.id);
  Note(std::exchange(version.is_new, false) ? "model_loaded" : "model_restored", version.spec,
       absl::StrCat("generation ", version.generation, " is ready on ",
                    topology_.Join(replica.chips()), ", digest ", version.spec.digest));
}

void NodeState::Do(const step::Abandon& abandon, Instant /*now*/) {
  ReplicaOf(abandon.version, abandon.replica).Abandon(/*leaves_quota=*/abandon.is_stuck);
  if (abandon.is_stuck) ++capacity_epoch_;
}

void NodeState::Do(const step::SkipHelper& skip, Instant now) {
  versions_.at(skip.version).helper_unplaced = {capacity_epoch_, now + kPlacementRetry};
}

void NodeState::Do(const step::CloseIntake& close, Instant now) {
  using enum ModelVersion::ClosedFor;
  ModelVersion& version = versions_.at(close.version);
  const bool was_open = version.intake == Intake::kOpen;
  if (was_open) version.intake = Intake::kClosing;
  if (close.reason == kRetirement || (!was_open && close.reason == kDrain)) return;
  version.closed_for = close.reason;
  if (close.reason == kSwap) {
    Note("model_swapping", version.spec,
         "both generations do not fit, so requests wait for the swap");
  }
  if (!was_open && close.reason == kSwap)
    version.close_by = std::min(version.close_by, now + policy_.replace_timeout);
  if (!was_open) return;
  if (close.reason == kEviction) {
    version.close_by = Instant::max();
    version.closing_reason = "the model was evicted";
    return Note("model_evicted", version.spec, "another model needs its room");
  }
  const bool is_swap = close.reason == kSwap;
  version.close_by = now + (is_swap ? policy_.replace_timeout : policy_.drain_timeout);
  version.closing_reason = is_swap ? "the model was replaced" : "the model's chip was drained";
}

void NodeState::Do(const step::ReopenIntake& reopen, Instant /*now*/) {
  versions_.at(reopen.version).intake = Intake::kOpen;
}

void NodeState::Do(const step::EndRequests& end, Instant /*now*/) {
  versions_.at(end.version).intake = Intake::kClosed;
}

void NodeState::Do(const step::Stop& stop, Instant now) {
  ModelVersion& version = versions_.at(stop.version);
  const bool was_stopped = version.is_stopped() && !version.is_returning;
  const bool was_suspended = version.is_suspended;
  version.failure = stop.why;
  version.is_returning = false;
  version.attempts.verdict = absl::OkStatus();
  for (Replica& replica : version.replicas) replica.Abandon(/*leaves_quota=*/false);
  if (version.role != Role::kCurrent) {
    if (version.role == Role::kCandidate) {
      Warn("load_failed", version.spec, std::string(stop.why.message()));
      models_.at(version.spec.name).candidate.reset();
      BeginRetiring(version, now, "its load was refused");
    }
    version.intake = Intake::kClosed;
    return;
  }
  const absl::StatusOr<Chips> home = topology_.Find(version.last_chips);
  version.is_suspended =
      stop.has_no_place && home.ok() &&
      std::ranges::any_of(*home, [&](ChipIndex chip) { return chips_[chip].cordon.drained; });
  if (stop.has_no_place) {
    version.unplaced = {capacity_epoch_, now + kPlacementRetry};
  } else {
    version.unplaced.reset();
    version.attempts.retry_at = now + Backoff(++version.attempts.stops, std::chrono::seconds(1),
                                              version.attempts.longest_backoff);
  }
  if (!was_stopped || was_suspended != version.is_suspended) {
    Warn(version.is_suspended ? "model_suspended" : "model_failed", version.spec,
         std::string(stop.why.message()));
  }
}

void NodeState::Do(const step::AddFollower& add, Instant /*now*/) {
  versions_.at(RestoreModel(versions_.at(add.leader).spec.ForFollower(add.index), {})).is_new =
      true;
}

void NodeState::Do(const step::RetireFollower& retire, Instant now) {
  ModelVersion& version = versions_.at(retire.version);
  models_.at(version.spec.key()).current.reset();
  BeginRetiring(version,
                now + (retire.is_replaced ? policy_.replace_timeout : policy_.drain_timeout),
                retire.is_replaced ? "the model was replaced" : "the model was unloaded");
}

void NodeState::Do(const step::FreeName& free, Instant /*now*/) {
  const ModelVersion& version = versions_.at(free.version);
  ModelEntry& entry = models_.at(version.spec.key());
  CHECK(entry.leaving == free.version);
  entry.leaving.reset();
  if (!entry.current) models_.erase(version.spec.key());
  if (version.is_new) return;
  Note("model_unloaded", version.spec,
       absl::StrCat("generation ", version.generation,
                    version.replicas.empty()
                        ? " has been freed"
                        : " is gone, and its memory comes back once its chip has been reset"));
}

void NodeState::Do(const step::Remove& remove, Instant /*now*/) {
  CHECK(versions_.at(remove.version).replicas.empty());
  versions_.erase(remove.version);
  unsaved_.placements.erase(remove.version);
}

}  // namespace berth::control
