// The part of the Reconciler that deals with helpers. None of it pauses their models.

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "runtime/deployment.h"
#include "runtime/reconciler.h"

namespace berth {

using Clock = std::chrono::steady_clock;

void Reconciler::TendHelpers() {
  for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
    if (deployment->assistance == nullptr || deployment->state != ModelState::kReady) continue;
    const std::vector<ChipIndex>& chips = deployment->helper_reservation.chips;
    if (!chips.empty()) {
      if (node_.chips[chips[0]].drained) DismissHelper(*deployment, "its chip is drained");
      continue;
    }
    const auto found = node_.fleet.Find({&deployment->request.assist_chip, 1});
    const bool is_out =
        found.ok() && (node_.chips[found->front()].drained ||
                       node_.chips[found->front()].condition != ChipStatus::Condition::kHealthy);
    if (is_out || Clock::now() < deployment->helper_due) continue;
    if (const absl::Status status = BringUpHelper(*deployment); status.ok()) {
      deployment->executor->RequestProbe();
    } else {
      deployment->assistance->Withdraw(std::string(status.message()));
      deployment->helper_due = Clock::now() + node_.options.calm_period;
    }
  }
}

absl::Status Reconciler::BringUpHelper(Deployment& deployment) {
  if (deployment.assistance == nullptr || !deployment.helper_reservation.chips.empty())
    return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const Site site,
                         Annotate(FindHelperSite(node_, deployment), "its helper"));
  BERTH_ASSIGN_OR_RETURN(auto helper, ResidentModel::Load(deployment.helper_calbin, site.chips,
                                                          site.footprints, /*kv_pages=*/0));
  BERTH_RETURN_IF_ERROR(helper->StartGeneration(0));
  deployment.assistance->Attach(std::move(helper));
  node_.Update([&] { deployment.helper_reservation = site.reservation; });
  node_.events.Note("model_helper_loaded", deployment.request.name,
                    "it is on " + deployment.request.assist_chip);
  return absl::OkStatus();
}

void Reconciler::DismissHelpersOn(std::span<const ChipIndex> chips, const std::string& why) {
  for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
    const std::vector<ChipIndex>& own = deployment->helper_reservation.chips;
    if (!own.empty() && std::ranges::count(chips, own[0]) > 0) DismissHelper(*deployment, why);
  }
}

void Reconciler::DismissHelper(Deployment& deployment, const std::string& why) {
  if (deployment.helper_reservation.chips.empty()) return;
  const ChipIndex chip = deployment.helper_reservation.chips[0];
  Assistance::Withdrawn withdrawn = deployment.assistance->Withdraw(why);
  const bool is_in_use = withdrawn.helper->in_use_by_device();
  node_.Update([&] {
    const Reservation held = std::exchange(deployment.helper_reservation, {});
    if (is_in_use)
      node_.quarantine.push_back({deployment.request.name, held, std::move(withdrawn.helper)});
  });

  using enum JobFailure::Kind;
  if (!withdrawn.fault || withdrawn.fault->kind == kInterrupted) return;
  const JobFailure& fault = *withdrawn.fault;
  node_.events.Warn("model_helper_failed", deployment.request.name, fault.cause.message());
  // One that has never worked must not be tried at once and for ever.
  if (!withdrawn.was_proven) deployment.helper_due = Clock::now() + node_.options.calm_period;
  // A chip that knows of its own fault is found by CheckChips().
  if (fault.kind == kFailed || fault.kind == kRefused ||
      (fault.kind == kWrongNumbers && !withdrawn.was_proven))
    return;
  Suspect(chip, fault.kind == kTimedOut ? BERTH_RESET_DOMAIN : BERTH_RESET_COMPUTE_UNIT,
          absl::StrCat(fault.cause.message(), " (the helper of ", Quoted(deployment.request.name),
                       ")"));
}

}  // namespace berth
