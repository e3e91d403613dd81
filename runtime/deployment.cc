#include "runtime/deployment.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/status.h"
#include "base/utf8.h"
#include "executor/kv_pages.h"
#include "runtime/job_accounting.h"
#include "runtime/placement.h"

namespace berth {
namespace {

Executor::Options ExecutorOptions(Node& node, Deployment& deployment) {
  const RuntimeOptions& options = node.options;
  const auto on_overlap = [&](std::string_view anomaly) {
    const std::string& name = deployment.request.name;
    if (anomaly.empty())
      return node.events.Note("overlap_resumed", name, "it has two jobs in flight again");
    node.events.Warn("overlap_stopped", name,
                     absl::StrCat("it keeps to one job in flight for now: ", anomaly));
  };
  return {
      .max_requests = options.max_requests,
      .queue_timeout = options.queue_timeout,
      .pipeline = {.watchdog = options.watchdog,
                   .calm_period = options.calm_period,
                   .on_job = [&](const JobRecord& record) { RecordJob(node, deployment, record); },
                   .on_overlap = on_overlap},
      .on_fault = [&] { node.ReportFault(); }};
}

std::string WhyUnavailable(const Node& node, ChipIndex index, const Deployment& deployment) {
  const ChipStatus& chip = node.chips[index];
  if (chip.condition == ChipStatus::Condition::kFailed)
    return "out of service (" + chip.reason + ")";
  if (chip.drained) return "drained";
  if (const VirtualDevice* holder = node.HolderOf(index);
      holder != nullptr && holder->name != deployment.request.virtual_device)
    return "a pod's";
  // A cordon keeps new models off. Those that were there may come back after a reset.
  const bool was_there = std::ranges::count(deployment.last_chips, node.fleet.chip(index).id) > 0;
  return chip.cordoned && !was_there ? "cordoned" : "";
}

// Fills in the chips and what is held on them, and the virtual device's limits.
absl::Status DescribeNode(const Node& node, const Deployment& deployment, const Deployment* leaving,
                          PlacementProblem& problem) {
  const Fleet& fleet = node.fleet;
  for (ChipIndex index = 0; index < fleet.size(); ++index) {
    problem.chips.push_back({.id = fleet.chip(index).id,
                             .domain = fleet.domain(index),
                             .memory_bytes = fleet.chip(index).info().memory_bytes,
                             .unavailable = WhyUnavailable(node, index, deployment)});
    problem.allowed.push_back(index);
  }
  const std::string& name = deployment.request.virtual_device;
  if (!name.empty()) {
    const auto device = node.virtual_devices.find(name);
    if (device == node.virtual_devices.end()) {
      return Error(absl::StatusCode::kNotFound, "there is no virtual device ", Quoted(name));
    }
    std::erase_if(problem.allowed, [&](ChipIndex index) {
      return std::ranges::count(device->second.chips, fleet.chip(index).id) == 0;
    });
    if (device->second.memory_quota_bytes > 0)
      problem.quota = {name, device->second.memory_quota_bytes};
  }

  // The model's owner reads why it does not fit, and must not learn of others' models.
  const Scope owner = name.empty() || node.virtual_devices.at(name).owner.empty()
                          ? Scope()
                          : node.virtual_devices.at(name).owner;
  const auto hold = [&](const std::string& model, const Reservation& held, bool is_secret) {
    for (size_t i = 0; i < held.chips.size(); ++i) {
      problem.chips[held.chips[i]].holdings.push_back({model, held.bytes[i], is_secret});
    }
  };
  for (const Quarantined& entry : node.quarantine)
    hold(entry.model, entry.reservation, owner.has_value());
  for (const std::shared_ptr<Deployment>& other : node.deployments) {
    const Reservation& held = other->reservation;
    if (other.get() == &deployment || other.get() == leaving || held.chips.empty()) continue;
    hold(other->request.name, held, !node.IsInScope(*other, owner));
    if (problem.quota && other->request.virtual_device == name) {
      problem.quota->holdings.push_back(
          {other->request.name, std::reduce(held.bytes.begin(), held.bytes.end())});
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<Deployment>> CreateDeployment(Node& node,
                                                             const LoadRequest& request) {
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<const Calbin> calbin, Calbin::Open(request.path));
  if (!calbin->manifest().native_driver().empty() && !node.options.allow_native) {
    return Error(absl::StatusCode::kPermissionDenied, Quoted(request.path.native()),
                 " holds native programs, which cannot be verified. If you trust it, start the "
                 "server with --allow-native.");
  }
  auto deployment = std::make_shared<Deployment>();
  deployment->request = request;
  deployment->digest = calbin->digest();
  BERTH_ASSIGN_OR_RETURN(const ModelInterface interface,
                         ModelInterface::Create(std::move(calbin), request.kv_tokens));
  deployment->interface = interface;
  deployment->counters.programs = CountersFor(interface.calbin()->manifest());
  deployment->executor = std::make_unique<Executor>(interface.NewScheduler(), node.turns,
                                                    ExecutorOptions(node, *deployment));
  return deployment;
}

uint32_t KvPagesOf(const Deployment& deployment) {
  return deployment.interface.value().kv_pages() + kGoldenPages;
}

absl::StatusOr<Site> FindSite(const Node& node, const Deployment& deployment,
                              const Deployment* leaving) {
  const Fleet& fleet = node.fleet;
  const Calbin& calbin = *deployment.interface.value().calbin();
  // The chips of one device measure alike.
  std::map<std::tuple<size_t, const Driver*, uint32_t>, absl::StatusOr<Footprint>> footprints;
  const auto measure = [&](size_t logical, ChipIndex index) -> absl::StatusOr<Footprint> {
    const Chip& chip = fleet.chip(index);
    const std::string& native = calbin.manifest().native_driver();
    if (!native.empty() && native != GetText(chip.driver->inventory().info.name)) {
      return Invalid("its native programs are for the driver ", Quoted(native));
    }
    const auto [entry, is_new] = footprints.try_emplace({logical, chip.driver, chip.info().device});
    if (is_new)
      entry->second = Footprint::Measure(calbin, static_cast<int>(logical), chip,
                                         KvPagesOf(deployment), node.options.jobs_in_flight);
    return entry->second;
  };

  PlacementProblem problem = {
      .model = deployment.request.name,
      .chip_count = static_cast<size_t>(calbin.manifest().chips_size()),
      .are_linked = [&](ChipIndex left, ChipIndex right) { return fleet.AreLinked(left, right); },
      .measure = [&](size_t logical, ChipIndex index) -> absl::StatusOr<uint64_t> {
        BERTH_ASSIGN_OR_RETURN(const Footprint footprint, measure(logical, index));
        return footprint.total_bytes();
      },
      .previous = fleet.Find(deployment.last_chips).value_or(std::vector<ChipIndex>())};
  BERTH_RETURN_IF_ERROR(DescribeNode(node, deployment, leaving, problem));
  BERTH_ASSIGN_OR_RETURN(problem.pinned, fleet.Find(deployment.request.chips));
  for (const ChipIndex index : problem.pinned) {
    if (std::ranges::count(problem.allowed, index) == 0) {
      return Invalid("the virtual device ", Quoted(deployment.request.virtual_device),
                     " does not have the chip ", fleet.chip(index).id);
    }
  }

  Site site;
  BERTH_ASSIGN_OR_RETURN(site.reservation.chips, Place(problem));
  for (const ChipIndex index : site.reservation.chips) {
    BERTH_ASSIGN_OR_RETURN(site.footprints.emplace_back(), measure(site.chips.size(), index));
    site.reservation.bytes.push_back(site.footprints.back().total_bytes());
    site.chips.push_back(fleet.chip(index));
  }
  return site;
}

}  // namespace berth
