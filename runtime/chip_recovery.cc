// The part of the Reconciler that deals with chips.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "runtime/persistence.h"
#include "runtime/reconciler.h"

namespace berth {
namespace {

using Condition = ChipStatus::Condition;

bool Touches(const Reservation& reservation, std::span<const ChipIndex> chips) {
  return std::ranges::find_first_of(reservation.chips, chips) != reservation.chips.end();
}

// A chip that cannot say how it is counts as lost.
berth_chip_health HealthOf(const Chip& chip) {
  const absl::StatusOr<berth_chip_health> health = chip.driver->QueryHealth(chip.index);
  if (health.ok()) return *health;
  berth_chip_health lost = {.status = BERTH_DEVICE_LOST, .reset_level = BERTH_RESET_DOMAIN};
  SetText(lost.reason, health.status().message());
  return lost;
}

}  // namespace

void Reconciler::CheckChips() {
  for (ChipIndex index = 0; index < node_.chips.size(); ++index) {
    if (node_.chips[index].condition == Condition::kFailed) continue;
    const berth_chip_health health = HealthOf(node_.fleet.chip(index));
    if (health.status != BERTH_OK) Suspect(index, health.reset_level, GetText(health.reason));
  }
}

void Reconciler::Suspect(ChipIndex chip, uint32_t level, std::string_view reason) {
  ChipStatus& status = node_.chips[chip];
  if (status.condition == Condition::kFailed) return;
  const bool is_news = !status.ladder.demanded();
  status.ladder.Demand(level);
  if (!is_news) return;
  node_.Update([&] {
    status.condition = Condition::kRecovering;
    status.reason = reason;
    ++status.faults;
  });
  node_.events.Warn("chip_quarantined", node_.fleet.chip(chip).id, reason);
}

void Reconciler::ResetChip(ChipIndex chip) {
  ChipStatus& status = node_.chips[chip];
  if (!status.ladder.started() && !status.is_free_of_charge) {
    bool allowed = false;
    node_.Update([&] {
      allowed = node_.budget.Spend(node_.fleet.domain(chip), std::chrono::system_clock::now());
    });
    if (!allowed) {
      return FailChip(chip, absl::StrCat("its reset domain has used its budget of ",
                                         node_.options.reset_budget, " recoveries"));
    }
    // Before the reset, in case that takes the server down with it.
    SaveOrWarn();
  }
  const std::optional<uint32_t> level = status.ladder.Climb(node_.fleet.chip(chip).info());
  if (!level) return FailChip(chip, "no reset cured it");

  const std::vector<ChipIndex> reach = node_.fleet.Reach(chip, *level);
  node_.Update([&] {
    for (const ChipIndex other : reach) {
      if (node_.chips[other].condition != Condition::kHealthy) continue;
      node_.chips[other].condition = Condition::kRecovering;
      node_.chips[other].reason = "it is being reset with " + node_.fleet.chip(chip).id;
    }
  });
  DismissHelpersOn(reach, "its chip is being reset");
  std::vector<Deployment*> affected;
  for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
    if (!Touches(deployment->reservation, reach)) continue;
    Pause(*deployment, Executor::Job::kAbandon);
    affected.push_back(deployment.get());
  }
  if (!ResetAndCheck(chip, *level).ok()) return status.ladder.Demand(*level);

  // The reset has ended every job in its reach, whether or not a completion said so.
  for (const ChipIndex other : reach) node_.chips[other].ladder.Satisfy(*level);
  status.ladder.Satisfy(BERTH_RESET_LEVEL_COUNT);
  const std::vector<std::string> ids = node_.fleet.Ids(reach);
  for (Quarantined& entry : node_.quarantine) {
    if (Touches(entry.reservation, reach)) entry.residence->DiscardJobBuffers(ids, {});
  }
  for (Deployment* deployment : affected) {
    if (deployment->detached == nullptr) continue;
    deployment->detached->DiscardJobBuffers(ids, node_.options.watchdog);
    if (deployment->detached->in_use_by_device()) {
      // Another stage of a pipeline is stuck too.
      for (const ChipIndex other : deployment->reservation.chips) {
        if (std::ranges::count(reach, other) == 0)
          Suspect(other, BERTH_RESET_DOMAIN, "a job of its pipeline does not end");
      }
    } else if (*level >= BERTH_RESET_CONFIGURATION) {
      deployment->detached.reset();
    }
  }
}

absl::Status Reconciler::ResetAndCheck(ChipIndex chip, uint32_t level) {
  const Chip& target = node_.fleet.chip(chip);
  const berth_chip_health before = HealthOf(target);
  const auto start = std::chrono::steady_clock::now();
  absl::Status status = target.driver->Reset(target.index, level, node_.options.reset_timeout);
  if (status.ok()) {
    const berth_chip_health after = HealthOf(target);
    status = Annotate(FromAbi(after.status, GetText(after.reason)), "the chip is still unwell");
  }
  const std::string record = absl::StrFormat(
      "%s reset of %s %s in %.0f ms%s. Reason: %s. Before it, the driver found the chip %s, with "
      "%d jobs in flight.",
      ResetLevelName(level), absl::StrJoin(node_.fleet.Ids(node_.fleet.Reach(chip, level)), ","),
      status.ok() ? "succeeded" : "failed",
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count(),
      status.ok() ? "" : absl::StrCat(": ", status.message()), node_.chips[chip].reason,
      before.status == BERTH_OK            ? "well"
      : before.status == BERTH_DEVICE_LOST ? "lost"
                                           : "faulted",
      before.jobs_in_flight);
  node_.events.Warn(status.ok() ? "chip_reset" : "chip_reset_failed", target.id, record);
  return status;
}

void Reconciler::FailChip(ChipIndex chip, std::string_view why) {
  ChipStatus& status = node_.chips[chip];
  node_.Update([&] {
    status.condition = Condition::kFailed;
    status.reason = absl::StrCat(status.reason, "; ", why);
  });
  status.ladder = {};
  node_.events.Warn("chip_failed", node_.fleet.chip(chip).id, status.reason);
  DismissHelpersOn({&chip, 1}, "its chip is out of service");
  for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
    if (!Touches(deployment->reservation, {&chip, 1})) continue;
    Pause(*deployment, Executor::Job::kAbandon);
    Move(*deployment);
  }
  // A job that is stuck on this chip would block its peers' queues for good.
  for (const Quarantined& entry : node_.quarantine) {
    if (!Touches(entry.reservation, {&chip, 1}) || !entry.residence->in_use_by_device()) continue;
    for (const ChipIndex peer : entry.reservation.chips) {
      node_.chips[peer].is_free_of_charge = true;
      Suspect(peer, BERTH_RESET_COMPUTE_UNIT, "it shares a job with " + node_.fleet.chip(chip).id);
    }
  }
}

void Reconciler::FinishRecoveries() {
  for (ChipIndex index = 0; index < node_.chips.size(); ++index) {
    ChipStatus& chip = node_.chips[index];
    chip.ladder = {};
    chip.is_free_of_charge = false;
    if (chip.condition != Condition::kRecovering) continue;
    node_.Update([&] {
      chip.condition = Condition::kHealthy;
      chip.reason.clear();
    });
    node_.events.Note("chip_recovered", node_.fleet.chip(index).id, "it is back in service");
  }
}

void Reconciler::SaveOrWarn() {
  const absl::Status status = SaveState(node_);
  if (!status.ok() && !std::exchange(save_is_failing_, true)) {
    node_.events.Warn("state_not_saved", "server", status.message());
  }
  save_is_failing_ = !status.ok();
}

}  // namespace berth
