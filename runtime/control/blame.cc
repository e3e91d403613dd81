// The part of NodeState that judges a failed load, golden or job: whether the chip is to blame, or
// the model, or neither. docs/operations.md gives the same rules as a table.

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/node_state.h"

namespace berth::control {
namespace {

using Dispute = Replica::Dispute;
using Kind = Action::Kind;
using std::chrono::minutes;
using std::chrono::seconds;

// Any number of calbins may come and go. Forgetting that one has passed only makes the next
// judgement gentler on the chip.
constexpr size_t kMaxPairings = 16384;

// Whether the file or the request is at fault, so that trying again at once cannot help.
bool IsPermanent(const absl::Status& status) {
  return absl::IsDataLoss(status) || absl::IsInvalidArgument(status) ||
         absl::IsUnimplemented(status);
}

}  // namespace

bool NodeState::HasPassedOn(const ModelVersion& version, const Chips& chips) const {
  return std::ranges::all_of(chips, [&](ChipIndex chip) {
    return passed_.contains({version.spec.digest, topology_[chip].kind});
  });
}

bool NodeState::IsUnderSuspicion(const Chips& chips) const {
  return std::ranges::any_of(chips, [&](ChipIndex chip) {
    return chips_[chip].ladder.demanded() || chips_[chip].is_resetting || !IsInService(chip);
  });
}

void NodeState::FinishOnReplica(const RunningAction& running, const Outcome& outcome, Instant now) {
  const Action& action = running.action;
  ModelVersion& version = versions_.at(action.version);
  Replica& replica = ReplicaOf(action.version, action.replica);
  const bool is_clean = outcome.status.ok() && !outcome.fault && !outcome.job_may_be_running;
  if (action.kind == Kind::kRelease && is_clean) {
    std::erase_if(version.replicas,
                  [&](const Replica& other) { return other.id() == action.replica; });
    ++capacity_epoch_;
    return;
  }
  // A reset may have overtaken an action that was cancelled, whatever that reports.
  if (is_clean && !running.cancelled_at) {
    if (action.kind == Kind::kLoad) return replica.LoadSucceeded();
    if (action.kind == Kind::kGolden && replica.dispute() == Dispute::kNone) {
      if (replica.is_helper()) return replica.GoldenPassed();
      if (passed_.size() >= kMaxPairings) passed_.erase(passed_.begin());
      for (const ChipIndex chip : action.chips)
        passed_.insert({version.spec.digest, topology_[chip].kind});
      version.warm_generation = action.generation;
      return replica.GoldenPassed();
    }
  }
  if (outcome.freed_weights || !outcome.status.ok()) replica.LoseWeights();
  replica.Settle(outcome.job_may_be_running);
  if (replica.is_helper() && action.kind != Kind::kWitness)
    return JudgeHelper(version, replica, outcome, now);
  if (running.cancelled_at) return;
  if (action.kind == Kind::kWitness) return JudgeWitness(version, replica, outcome, now);
  if (outcome.fault) {
    if (action.kind == Kind::kGolden)
      Warn("golden_failed", version.spec, std::string(outcome.fault->cause.message()));
    return JudgeFault(version, replica, *outcome.fault, now);
  }
  if (!outcome.status.ok() && !replica.is_abandoned())
    CountError(version, action.chips, outcome.status, now);
}

void NodeState::JudgeFault(ModelVersion& version, Replica& replica, const JobFault& fault,
                           Instant now) {
  version.attempts.last_fault = fault.cause;
  // A chip that knows of its own fault is the explanation, and its peers are not.
  if (IsUnderSuspicion(replica.chips())) return;
  if (fault.kind == JobFault::Kind::kWrongNumbers)
    return replica.SetDispute(Dispute::kWrongNumbers);
  if (replica.is_abandoned()) return;
  // A reset is never the first answer to an ordinary error.
  replica.LoseWeights();
  CountError(version, replica.chips(), fault.cause, now);
  if (fault.kind != JobFault::Kind::kRefused || version.attempts.errors != 2) return;
  for (const ChipIndex chip : replica.chips()) {
    SuspectChip(chip,
                {.level = BERTH_RESET_COMPUTE_UNIT,
                 .reason = std::string(fault.cause.message()),
                 .culprit = version.spec.name,
                 .spends_budget = HasPassedOn(version, replica.chips())},
                now);
  }
}

void NodeState::JudgeWitness(ModelVersion& version, Replica& replica, const Outcome& outcome,
                             Instant now) {
  const Chips& chips = replica.chips();
  ModelVersion::Attempts& attempts = version.attempts;
  const bool has_passed = HasPassedOn(version, chips);
  const absl::Status cause =
      attempts.last_fault.ok() ? absl::InternalError("a golden failed") : attempts.last_fault;
  for (size_t i = 0; i < outcome.verdicts.size(); ++i) {
    // Where no witness can run, a calbin that has passed on such a chip is the best there is.
    const bool is_unknown = outcome.verdicts[i] == Outcome::Verdict::kUnknown;
    if (outcome.verdicts[i] != Outcome::Verdict::kFailed && !(is_unknown && has_passed)) continue;
    SuspectChip(
        chips[i],
        {.level = BERTH_RESET_COMPUTE_UNIT,
         .reason = absl::StrCat(cause.message(), is_unknown ? "" : "; the witness failed too"),
         .culprit = version.spec.name},
        now);
  }
  const Dispute dispute = replica.dispute();
  // Without verdicts, an older job kept the witness from starting.
  if (outcome.verdicts.empty()) return;
  replica.SetDispute(Dispute::kNone);
  if (IsUnderSuspicion(chips)) return;

  for (const ChipIndex chip : chips) Exonerate(chip);
  if (replica.is_abandoned()) return;
  // Its own copy of the weights may be what is damaged.
  replica.LoseWeights();
  const bool is_routine_retry = version.is_stopped() && !version.is_returning;
  if (dispute == Dispute::kChipFault) {
    if (++attempts.harm < kMaxHarm && !is_routine_retry) return;
    std::erase_if(banned_until_, [&](const auto& ban) { return ban.second <= now; });
    for (const ChipIndex chip : chips)
      banned_until_[{version.spec.digest, topology_[chip].kind}] = now + policy_.reset_window;
    return Condemn(version, chips, Annotate(cause, "its golden keeps making the chip fail"),
                   minutes(5));
  }
  // The witness cannot cover every part of a chip. So a calbin that used to pass earns one reset.
  ++attempts.wrong_goldens;
  if (is_routine_retry || attempts.wrong_goldens >= (has_passed ? 4 : 2))
    return Condemn(version, chips, cause, minutes(5));
  if (attempts.wrong_goldens != 2) return;
  for (const ChipIndex chip : chips) {
    SuspectChip(chip,
                {.level = BERTH_RESET_COMPUTE_UNIT,
                 .reason = std::string(cause.message()),
                 .culprit = version.spec.name,
                 .spends_budget = false},
                now);
  }
}

void NodeState::JudgeHelper(ModelVersion& version, Replica& helper, const Outcome& outcome,
                            Instant now) {
  const absl::Status& cause = outcome.fault ? outcome.fault->cause : outcome.status;
  const bool was_wanted = !helper.is_abandoned();
  const bool is_explained = IsUnderSuspicion(helper.chips());
  helper.Abandon(/*leaves_quota=*/outcome.job_may_be_running);
  if (cause.ok() || absl::IsCancelled(cause)) return;
  if (!outcome.fault && was_wanted && version.role == ModelVersion::Role::kCandidate &&
      !version.has_had_helper)
    return CountError(version, helper.chips(), Annotate(cause, "its helper"), now);
  Warn("model_helper_failed", version.spec, std::string(cause.message()));
  // One that has never worked must not be tried at once and for ever.
  if (!outcome.helper_had_worked && (outcome.fault || !is_explained))
    version.helper_retry_at = now + policy_.helper_retry;
  if (!outcome.fault || outcome.fault->kind != JobFault::Kind::kWrongNumbers || is_explained)
    return;
  if (!outcome.helper_had_worked) return helper.SetDispute(Dispute::kWrongNumbers);
  SuspectChip(helper.chips()[0],
              {.level = BERTH_RESET_COMPUTE_UNIT,
               .reason = absl::StrCat(cause.message(), ", on a helper"),
               .culprit = version.spec.name},
              now);
}

void NodeState::CountError(ModelVersion& version, const Chips& chips, const absl::Status& cause,
                           Instant now) {
  // The chip's own recovery bounds how often this can happen.
  if (IsUnderSuspicion(chips)) return;
  ModelVersion::Attempts& attempts = version.attempts;
  const int limit =
      version.role == ModelVersion::Role::kCandidate ? kMaxLoadErrors : kMaxRestoreErrors;
  if (++attempts.errors >= limit || IsPermanent(cause) ||
      (version.is_stopped() && !version.is_returning)) {
    version.must_reopen = absl::IsDataLoss(cause);
    return Condemn(version, chips, cause, seconds(30));
  }
  if (attempts.errors > 1)
    attempts.retry_at = now + Backoff(attempts.errors - 1, milliseconds(50), seconds(30));
  Warn("load_retried", version.spec, std::string(cause.message()));
}

void NodeState::Condemn(ModelVersion& version, const Chips& chips, const absl::Status& cause,
                        milliseconds longest_backoff) {
  // The codes of device faults would mislead a client.
  const bool keeps_code = IsPermanent(cause) || absl::IsResourceExhausted(cause);
  version.attempts.verdict =
      Error(keeps_code ? cause.code() : absl::StatusCode::kInternal, "cannot load ",
            Quoted(version.spec.own_name()), " on ", topology_.Join(chips), ": ", cause.message());
  version.attempts.longest_backoff = longest_backoff;
}

}  // namespace berth::control
