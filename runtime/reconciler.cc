// The loop, and its part that deals with models. chip_recovery.cc has the chips', and
// helper_recovery.cc the helpers'.

#include "runtime/reconciler.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/deployment.h"
#include "runtime/job_accounting.h"

namespace berth {
namespace {

// Whether the file or the request is at fault, so that trying again cannot help.
bool IsPermanent(const absl::Status& status) {
  return absl::IsDataLoss(status) || absl::IsInvalidArgument(status) ||
         absl::IsUnimplemented(status);
}

absl::Status LoadError(const Deployment& deployment, const absl::Status& cause) {
  // The codes of device faults would mislead a client.
  const bool keeps_code = IsPermanent(cause) || absl::IsResourceExhausted(cause);
  return Error(keeps_code ? cause.code() : absl::StatusCode::kInternal, "cannot load ",
               Quoted(deployment.request.name), " on ", absl::StrJoin(deployment.last_chips, ","),
               ": ", cause.message());
}

}  // namespace

void Reconciler::Reconcile() {
  while (true) {
    CollectFaults();
    CheckChips();
    const auto suspect = std::ranges::find_if(
        node_.chips, [](const ChipStatus& chip) { return chip.ladder.demanded(); });
    if (suspect != node_.chips.end()) {
      ResetChip(suspect - node_.chips.begin());
      continue;
    }
    std::list<Quarantined> cleared;
    node_.Update([&] {
      for (auto next = node_.quarantine.begin(); next != node_.quarantine.end();) {
        const auto entry = next++;
        if (!entry->residence->in_use_by_device())
          cleared.splice(cleared.end(), node_.quarantine, entry);
      }
    });
    cleared.clear();
    const auto wanting = std::ranges::find_if(node_.deployments, &Deployment::wants_chips);
    if (wanting == node_.deployments.end()) break;
    BringUp(**wanting);
  }
  FinishRecoveries();
  TendHelpers();
  SaveOrWarn();
}

void Reconciler::CollectFaults() {
  for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
    if (deployment->executor != nullptr && deployment->executor->has_fault()) {
      Pause(*deployment, Executor::Job::kAwait);
    }
    if (deployment->assistance != nullptr && deployment->assistance->has_fault())
      DismissHelper(*deployment, "it has failed");
  }
}

void Reconciler::Pause(Deployment& deployment, Executor::Job in_flight) {
  if (deployment.executor == nullptr) return;
  Executor::Detached detached = deployment.executor->Detach(in_flight);
  if (detached.residence == nullptr) return;
  deployment.detached = std::move(detached.residence);
  deployment.wants_chips = true;
  Enter(deployment, ModelState::kRecovering);
  if (detached.fault) Diagnose(deployment, *detached.fault);
}

void Reconciler::Diagnose(Deployment& deployment, const JobFailure& failure) {
  using enum JobFailure::Kind;
  if (failure.kind == kInterrupted) return;
  const std::string reason =
      absl::StrCat(failure.cause.message(), " (", Quoted(deployment.request.name), ")");
  const std::vector<ChipIndex> chips = deployment.reservation.chips;
  if (failure.kind == kTimedOut) {
    const std::vector<ChipIndex> stuck = node_.fleet.Find(failure.stuck_chips).value();
    for (const ChipIndex chip : stuck) Suspect(chip, BERTH_RESET_DOMAIN, reason);
    return;
  }
  // A chip that knows of its own fault is the explanation, and its peers are not.
  CheckChips();
  if (std::ranges::any_of(chips,
                          [&](ChipIndex chip) { return node_.chips[chip].ladder.demanded(); }))
    return;
  if (failure.kind == kFailed || (failure.kind == kRefused && deployment.attempts < 2)) {
    DropResidence(deployment);
    return;
  }
  for (const ChipIndex chip : chips) {
    // With a calbin that never worked, it may be the calbin. That must not use up the
    // chip's budget.
    if (!deployment.was_ready && !node_.chips[chip].ladder.started())
      node_.chips[chip].is_free_of_charge = true;
    Suspect(chip, BERTH_RESET_COMPUTE_UNIT, reason);
  }
}

void Reconciler::DropResidence(Deployment& deployment) {
  std::unique_ptr<ResidentModel> residence = std::move(deployment.detached);
  if (residence == nullptr || !residence->in_use_by_device()) return;
  node_.Update([&] {
    node_.quarantine.push_back(
        {deployment.request.name, deployment.reservation, std::move(residence)});
  });
}

void Reconciler::Release(Deployment& deployment) {
  const ModelState state = deployment.state;
  Pause(deployment, Executor::Job::kAwait);
  DropResidence(deployment);
  DismissHelper(deployment, "the model has no chip");
  deployment.wants_chips = false;
  node_.Update([&] {
    deployment.reservation = {};
    deployment.state = state;
  });
}

void Reconciler::Move(Deployment& deployment) {
  Release(deployment);
  deployment.wants_chips = true;
  if (deployment.was_ready) Enter(deployment, ModelState::kRecovering);
}

void Reconciler::Stop(Deployment& deployment, ModelState state, const absl::Status& why) {
  Release(deployment);
  node_.Update([&] {
    deployment.state = state;
    deployment.failure = why;
  });
  deployment.executor->FailRequests(deployment.Unavailability());
  if (deployment.was_ready) {
    node_.events.Warn(state == ModelState::kFailed ? "model_failed" : "model_suspended",
                      deployment.request.name, why.message());
  }
}

void Reconciler::ReviveAll() {
  for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
    const bool stopped =
        deployment->state == ModelState::kFailed || deployment->state == ModelState::kSuspended;
    if (stopped && deployment->executor != nullptr && !deployment->draining &&
        FindSite(node_, *deployment).ok()) {
      deployment->attempts = 0;
      Move(*deployment);
    }
  }
}

void Reconciler::BringUp(Deployment& deployment) {
  const bool last_try =
      ++deployment.attempts >= (deployment.was_ready ? kMaxRestoreAttempts : kMaxLoadAttempts);
  if (deployment.detached == nullptr) {
    const absl::StatusOr<Site> site = FindSite(node_, deployment);
    if (!site.ok()) return Unplaced(deployment, site.status(), last_try);
    node_.Update([&] {
      deployment.reservation = site->reservation;
      deployment.last_chips = node_.fleet.Ids(site->reservation.chips);
      deployment.track = TrackOf(deployment);
    });
    if (!deployment.was_ready) Enter(deployment, ModelState::kConfiguring);
    auto residence = LoadResidence(deployment, *site);
    if (!residence.ok()) return Retry(deployment, residence.status(), last_try);
    deployment.detached = *std::move(residence);
  }
  if (const absl::Status status = deployment.detached->StartGeneration(node_.last_generation + 1);
      !status.ok()) {
    return Retry(deployment, status, last_try);
  }
  if (!deployment.was_ready) {
    // A load is refused if it cannot have its helper. Later, the model does without.
    if (const absl::Status status = BringUpHelper(deployment); !status.ok())
      return Stop(deployment, ModelState::kFailed, status);
    Enter(deployment, ModelState::kWarming);
  }
  const std::optional<JobFailure> failure = deployment.detached->RunGolden(node_.options.watchdog);
  if (!failure) return Publish(deployment);

  node_.events.Warn("golden_failed", deployment.request.name, failure->cause.message());
  // Finite, wrong numbers from a calbin that never worked are no reason for a reset.
  const bool blames_calbin =
      !deployment.was_ready && failure->kind == JobFailure::Kind::kWrongNumbers;
  if (!blames_calbin && (!last_try || deployment.detached->in_use_by_device()))
    Diagnose(deployment, *failure);
  if (!blames_calbin && !last_try) return;
  Stop(deployment, ModelState::kFailed, LoadError(deployment, failure->cause));
}

void Reconciler::Unplaced(Deployment& deployment, const absl::Status& why, bool last_try) {
  // A chip that has only just been lost cannot be measured. It is worth waiting for.
  if (ToAbi(why) == BERTH_DEVICE_LOST && !last_try) return;
  const std::vector<ChipIndex> chips =
      node_.fleet.Find(deployment.last_chips).value_or(std::vector<ChipIndex>());
  const bool drained =
      std::ranges::any_of(chips, [&](ChipIndex chip) { return node_.chips[chip].drained; });
  Stop(deployment, drained ? ModelState::kSuspended : ModelState::kFailed, why);
}

void Reconciler::Retry(Deployment& deployment, const absl::Status& cause, bool last_try) {
  DropResidence(deployment);
  if (last_try || IsPermanent(cause))
    return Stop(deployment, ModelState::kFailed, LoadError(deployment, cause));
  node_.events.Warn("load_retried", deployment.request.name, cause.message());
}

void Reconciler::Publish(Deployment& deployment) {
  const bool restored = deployment.was_ready;
  deployment.wants_chips = false;
  deployment.attempts = 0;
  deployment.executor->Attach(std::move(deployment.detached));
  node_.Update([&] {
    deployment.generation = ++node_.last_generation;
    deployment.state = ModelState::kReady;
    deployment.failure = absl::OkStatus();
    deployment.was_ready = true;
  });
  node_.events.Note(
      restored ? "model_restored" : "model_loaded", deployment.request.name,
      absl::StrCat("generation ", deployment.generation, " is ready on ",
                   absl::StrJoin(deployment.last_chips, ","), ", digest ", deployment.digest));
}

void Reconciler::Enter(Deployment& deployment, ModelState state) {
  node_.Update([&] { deployment.state = state; });
}

}  // namespace berth
