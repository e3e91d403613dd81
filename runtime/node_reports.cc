#include "runtime/node_reports.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/changes.h"

namespace berth {
namespace {

using control::ChipStatus;
using control::ModelVersion;
using control::NodeState;

// A driver that is silent for less than this is probably only busy.
constexpr auto kNotableSilence = std::chrono::seconds(1);

// A report that has yet to get its counters, which is done outside the node's lock.
struct Draft {
  ModelReport Finish() && {
    for (size_t i = 0; i < servables.size(); ++i) {
      if (servables[i] != nullptr) servables[i]->AddTo(report, report.replicas[i]);
    }
    if (being_loaded != nullptr) being_loaded->AddTo(report.loading.value());
    return std::move(report);
  }

  ModelReport report;
  std::vector<std::shared_ptr<Servable>> servables;  // By replica.
  std::shared_ptr<Servable> being_loaded;
};

std::shared_ptr<Servable> ServableOf(const Servables& servables, const ModelVersion& version) {
  const auto found = servables.find(version.id);
  return found != servables.end() ? found->second : nullptr;
}

ReplicaReport ReportOf(const NodeState& node, const ModelVersion& version) {
  const std::span pins = version.spec.own_pins();
  const control::Replica* replica = version.Attached(/*is_helper=*/false);
  if (replica == nullptr) replica = version.Newest(/*is_helper=*/false);
  return {version.ShownState(), std::string(version.failure.message()), version.generation,
          version.spec.digest,
          replica != nullptr ? node.topology().Ids(replica->chips())
                             : std::vector(pins.begin(), pins.end())};
}

bool IsCopying(const ModelVersion& version) {
  const control::Replica* replica = version.Newest(/*is_helper=*/false);
  return replica != nullptr && replica->state() == control::Replica::State::kLoading;
}

Draft DraftOf(const NodeState& node, const Servables& servables, const ModelVersion& leader) {
  const ModelSpec& spec = leader.spec;
  Draft draft = {{.name = spec.name,
                  .owner = spec.owner,
                  .own_name = std::string(spec.own_name()),
                  .state = leader.ShownState(),
                  .digest = spec.digest,
                  .path = spec.path,
                  .pinned = !spec.pinned_chips.empty(),
                  .virtual_device = spec.virtual_device,
                  .expert_budget_bytes = spec.expert_budget_bytes,
                  .assist_chip = spec.assist_chip,
                  .holds_answers = spec.holds_answers,
                  .settings = spec}};
  ModelReport& report = draft.report;
  for (const ModelVersion* version : node.ReplicasOf(spec.name)) {
    const ReplicaReport& replica = report.replicas.emplace_back(ReportOf(node, *version));
    draft.servables.push_back(ServableOf(servables, *version));
    if (version->takes_requests() && (replica.state == ModelState::kReady || leader.is_stopped()) &&
        report.state != ModelState::kReady)
      report.state = replica.state;
    if (report.reason.empty() && !replica.reason.empty()) {
      report.reason =
          version->spec.has_siblings()
              ? absl::StrCat("replica ", version->spec.replica + 1, ": ", replica.reason)
              : replica.reason;
    }
    report.generation = std::max(report.generation, replica.generation);
    report.chips.insert(report.chips.end(), replica.chips.begin(), replica.chips.end());
    for (const control::Replica& held : version->replicas) {
      if (held.memory().counts_against_quota) report.memory_bytes += held.memory().total_bytes();
    }
    const std::optional<control::VersionId> candidate =
        node.models().at(version->spec.key()).candidate;
    const ModelVersion& newest = candidate ? node.versions().at(*candidate) : *version;
    if (report.loading || (newest.ShownState() >= ModelState::kReady && !IsCopying(newest)))
      continue;
    report.loading = {IsCopying(newest) ? ModelState::kConfiguring : newest.ShownState(),
                      newest.spec.replica};
    draft.being_loaded = ServableOf(servables, newest);
  }
  return draft;
}

ChipState StateOf(const ChipStatus& chip, bool is_absent, bool has_models) {
  if (is_absent) return chip.cordon.drained ? ChipState::kDrained : ChipState::kAbsent;
  if (chip.condition == ChipStatus::Condition::kFailed) return ChipState::kFailed;
  if (chip.condition == ChipStatus::Condition::kRecovering) return ChipState::kRecovering;
  if (chip.cordon.drained && !has_models) return ChipState::kDrained;
  return chip.cordon.cordoned ? ChipState::kCordoned : ChipState::kHealthy;
}

std::string ReasonOf(const ChipStatus& chip, bool is_absent, const ChipSnapshot& snapshot) {
  if (is_absent) {
    return absl::StrCat("no driver has found its card",
                        chip.reason.empty() ? "" : ". It had failed: ", chip.reason);
  }
  if (!chip.culprit.empty()) return absl::StrCat(chip.reason, " (", Quoted(chip.culprit), ")");
  if (!chip.reason.empty()) return chip.reason;
  if (snapshot.silent_for >= kNotableSilence) {
    return absl::StrCat("its driver has not answered for ",
                        *snapshot.silent_for / std::chrono::seconds(1),
                        " s, so these figures are old");
  }
  return chip.cordon.cordoned ? "an operator took it out for maintenance" : "";
}

std::string ActionFor(const ChipReport& chip, const control::ChipFacts& facts,
                      const std::string& advice) {
  if (!advice.empty() && (chip.state == ChipState::kFailed || chip.state == ChipState::kAbsent)) {
    return absl::StrCat(advice, " Then ", facts.is_absent ? "restart the server, and " : "",
                        "run `berth reset ", chip.id, "`.");
  }
  switch (chip.state) {
    case ChipState::kHealthy:
      return chip.recoveries_left > 0
                 ? ""
                 : "Its next fault takes it out of service. See `berth events`.";
    case ChipState::kCordoned:
    case ChipState::kDrained:
      if (facts.is_absent) return "A restart forgets it, once nothing is pinned to it.";
      return absl::StrCat("When its maintenance is over, run `berth uncordon ", chip.id, "`.");
    case ChipState::kRecovering:
      return "Wait. Requests go on once it is back.";
    case ChipState::kFailed:
      return absl::StrCat("Find the cause in `berth events`, then run `berth reset ", chip.id,
                          "`.");
    case ChipState::kAbsent:
      return absl::StrCat("Put the card back and restart the server. If it is gone for good, run ",
                          "`berth drain ", facts.device, "`.");
  }
  return "";
}

ChipReport ReportOf(const control::Topology& topology, ChipIndex chip,
                    const ChipSnapshot& snapshot) {
  const berth_chip_health& health = snapshot.health;
  return {.id = topology[chip].id,
          .note = Printable(GetText(health.note)),
          .reset_domain = topology.DomainName(chip),
          .memory_bytes = topology[chip].memory_bytes,
          .memory_used_bytes = snapshot.memory_used_bytes,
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
          .temperature_celsius = health.temperature_celsius};
}

// A model that is being swapped or moved has several entries, which are listed once.
void RemoveRepeats(std::vector<std::string>& names) {
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
}

}  // namespace

std::vector<ModelReport> ReportModels(const Controller& controller) {
  std::vector<Draft> drafts;
  controller.Read([&](const NodeState& node, const Servables& servables) {
    for (const auto& [key, entry] : node.models()) {
      const ModelVersion& version = node.versions().at(entry.shown());
      if (version.spec.replica == 0) drafts.push_back(DraftOf(node, servables, version));
    }
  });
  std::vector<ModelReport> reports;
  for (Draft& draft : drafts) reports.push_back(std::move(draft).Finish());
  return reports;
}

absl::StatusOr<ModelReport> ReportModel(const Controller& controller, const std::string& name,
                                        const Scope& scope) {
  absl::Status status;
  Draft draft;
  controller.Read([&](const NodeState& node, const Servables& servables) {
    const absl::StatusOr<const ModelVersion*> version = control::FindModel(node, name, scope);
    status = version.status();
    if (version.ok()) draft = DraftOf(node, servables, **version);
  });
  BERTH_RETURN_IF_ERROR(status);
  return std::move(draft).Finish();
}

std::vector<ChipReport> ReportChips(Controller& controller) {
  const control::Topology& topology = controller.fleet().topology();
  Chips all(topology.size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<ChipSnapshot> snapshots = controller.monitors().Fresh(all);
  std::vector<ChipReport> reports;
  for (const ChipIndex chip : all) reports.push_back(ReportOf(topology, chip, snapshots[chip]));

  controller.Read([&](const NodeState& node, const Servables&) {
    for (const control::Ledger::Entry& entry : node.ledger().entries()) {
      if (!entry.counts_against_quota) continue;
      for (const ChipIndex chip : entry.chips) reports[chip].models.push_back(entry.model->name);
    }
    for (const ChipIndex index : all) {
      const ChipStatus& chip = node.chips()[index];
      ChipReport& report = reports[index];
      report.state = StateOf(chip, topology[index].is_absent, !report.models.empty());
      report.reason = ReasonOf(chip, topology[index].is_absent, snapshots[index]);
      report.faults = chip.faults;
      if (!chip.holder.empty()) report.labels = node.virtual_devices().at(chip.holder).labels;
      report.recoveries_left =
          node.budget().Left(report.reset_domain, std::chrono::system_clock::now());
      report.action = ActionFor(report, topology[index], chip.advice);
    }
  });
  for (ChipReport& report : reports) {
    RemoveRepeats(report.models);
    report.busy_time = controller.timeline().BusyTime(report.id);
  }
  return reports;
}

std::vector<VirtualDevice> ReportVirtualDevices(const Controller& controller) {
  std::map<std::string, VirtualDevice> devices;
  controller.Read([&](const NodeState& node, const Servables&) {
    devices = node.virtual_devices();
    for (auto& [name, device] : devices) device.memory_used_bytes = node.ledger().QuotaUsed(name);
    for (const auto& [name, entry] : node.models()) {
      const ModelSpec& spec = node.versions().at(entry.shown()).spec;
      const auto device = devices.find(spec.virtual_device);
      if (device != devices.end() && spec.replica == 0) device->second.models.push_back(name);
    }
  });
  std::vector<VirtualDevice> reports;
  for (auto& [name, device] : devices) reports.push_back(std::move(device));
  return reports;
}

}  // namespace berth
