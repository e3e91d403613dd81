#include "runtime/node_reports.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace berth {
namespace {

uint64_t BytesOf(const Deployment& deployment) {
  const auto sum = [](const Reservation& held) {
    return std::reduce(held.bytes.begin(), held.bytes.end());
  };
  return sum(deployment.reservation) + sum(deployment.helper_reservation);
}

ChipState StateOf(const ChipStatus& chip, bool has_models) {
  if (chip.condition == ChipStatus::Condition::kFailed) return ChipState::kFailed;
  if (chip.condition == ChipStatus::Condition::kRecovering) return ChipState::kRecovering;
  if (chip.drained && !has_models) return ChipState::kDrained;
  return chip.cordoned ? ChipState::kCordoned : ChipState::kHealthy;
}

std::string ActionFor(const ChipReport& chip) {
  switch (chip.state) {
    case ChipState::kHealthy:
      return chip.recoveries_left > 0
                 ? ""
                 : "Its next fault takes it out of service. See `berth events`.";
    case ChipState::kCordoned:
    case ChipState::kDrained:
      return absl::StrCat("When its maintenance is over, run `berth uncordon ", chip.id, "`.");
    case ChipState::kRecovering:
      return "Wait. Requests go on once it is back.";
    case ChipState::kFailed:
      return absl::StrCat("Find the cause in `berth events`, then run `berth reset ", chip.id,
                          "`.");
  }
  return "";
}

}  // namespace

std::vector<ModelReport> ReportModels(const Node& node) {
  const std::lock_guard lock(node.mutex);
  std::vector<ModelReport> reports;
  for (const auto& [name, model] : node.models) {
    const Deployment& deployment = *model.current;
    ModelReport& report =
        reports.emplace_back(ModelReport{.name = name,
                                         .state = deployment.shown_state(),
                                         .reason = std::string(deployment.failure.message()),
                                         .generation = deployment.generation,
                                         .digest = deployment.digest,
                                         .path = deployment.request.path,
                                         .chips = node.fleet.Ids(deployment.reservation.chips),
                                         .pinned = !deployment.request.chips.empty(),
                                         .virtual_device = deployment.request.virtual_device,
                                         .memory_bytes = BytesOf(deployment),
                                         .counters = deployment.counters});
    if (report.pinned) report.chips = deployment.request.chips;
    report.expert_budget_bytes = deployment.request.expert_budget_bytes;
    report.assist_chip = deployment.request.assist_chip;
    if (deployment.experts != nullptr) report.experts = deployment.experts->counters();
    if (deployment.assistance != nullptr) report.assist = deployment.assistance->counters();
    if (!deployment.interface) continue;
    const manifest::Decoder& decoder = deployment.interface->calbin()->manifest().decoder();
    report.load = deployment.executor->load();
    report.vocabulary_size = decoder.vocabulary_size();
    report.context_length = decoder.context_length();
    report.kv_tokens = uint64_t{deployment.interface->kv_pages()} * decoder.page_length();
    report.kv_tokens_used = report.load.kv_pages_used * decoder.page_length();
    report.kv_tokens_cached = report.load.kv_pages_cached * decoder.page_length();
  }
  return reports;
}

std::vector<ChipReport> ReportChips(const Node& node) {
  std::vector<ChipReport> reports;
  for (ChipIndex index = 0; index < node.fleet.size(); ++index) {
    // The driver is asked first and without the lock: it may be slow to answer.
    const Chip& chip = node.fleet.chip(index);
    const berth_chip_health health =
        chip.driver->QueryHealth(chip.index).value_or(berth_chip_health{});
    const berth_memory_statistics memory =
        chip.driver->MemoryStatistics(chip.index).value_or(berth_memory_statistics{});
    ChipReport& report = reports.emplace_back(
        ChipReport{.id = chip.id,
                   .reset_domain = node.fleet.domain(index),
                   .memory_bytes = chip.info().memory_bytes,
                   .memory_used_bytes = memory.used_bytes,
                   .jobs_in_flight = health.jobs_in_flight,
                   .jobs_completed = health.jobs_completed,
                   .jobs_failed = health.jobs_failed,
                   .resets = health.resets,
                   .link_bytes = health.link_bytes,
                   .link_ns = health.link_ns,
                   .submissions = health.submissions,
                   .kernels_run = health.kernels_run,
                   .corrected_memory_errors = health.corrected_memory_errors,
                   .uncorrected_memory_errors = health.uncorrected_memory_errors,
                   .temperature_celsius = health.temperature_celsius});
    const std::lock_guard lock(node.mutex);
    for (const std::shared_ptr<Deployment>& deployment : node.deployments) {
      if (deployment->Holds(index)) report.models.push_back(deployment->request.name);
    }
    report.state = StateOf(node.chips[index], !report.models.empty());
    report.reason = node.chips[index].reason;
    report.faults = node.chips[index].faults;
    if (const VirtualDevice* holder = node.HolderOf(index)) report.pod = holder->pod;
    if (health.status != BERTH_OK && !report.is_unhealthy()) {
      // The supervisor is about to find the same.
      report.state = ChipState::kRecovering;
      report.reason = GetText(health.reason);
    }
    if (report.reason.empty() && node.chips[index].cordoned)
      report.reason = "an operator took it out for maintenance";
    report.recoveries_left =
        node.budget.Left(report.reset_domain, std::chrono::system_clock::now());
    report.action = ActionFor(report);
  }
  return reports;
}

std::vector<VirtualDevice> ReportVirtualDevices(const Node& node) {
  const std::lock_guard lock(node.mutex);
  std::vector<VirtualDevice> reports;
  for (const auto& [name, device] : node.virtual_devices) {
    VirtualDevice& report = reports.emplace_back(device);
    for (const std::shared_ptr<Deployment>& deployment : node.deployments) {
      if (deployment->request.virtual_device != name) continue;
      report.memory_used_bytes += BytesOf(*deployment);
      report.models.push_back(deployment->request.name);
    }
  }
  return reports;
}

}  // namespace berth
