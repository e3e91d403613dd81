#include "runtime/deployment.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "executor/kv_pages.h"
#include "kernels/tensor.h"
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
  const std::string& id = node.fleet.chip(index).id;
  const bool was_there = std::ranges::count(deployment.last_chips, id) > 0 ||
                         (deployment.was_ready && id == deployment.request.assist_chip);
  return chip.cordoned && !was_there ? "cordoned" : "";
}

// Fills in the chips and what is held on them, and the virtual device's limits.
absl::Status DescribeNode(const Node& node, const Deployment& deployment, const Deployment* leaving,
                          bool keeps_own, PlacementProblem& problem) {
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
    if (other.get() == leaving || (other.get() == &deployment && !keeps_own)) continue;
    for (const Reservation& held : {other->reservation, other->helper_reservation}) {
      if (held.chips.empty()) continue;
      hold(other->request.name, held, !node.IsInScope(*other, owner));
      if (problem.quota && other->request.virtual_device == name) {
        problem.quota->holdings.push_back(
            {other->request.name, std::reduce(held.bytes.begin(), held.bytes.end())});
      }
    }
  }
  return absl::OkStatus();
}

// The most that it takes on any chip that can have it, so that a budget holds wherever the model
// goes.
uint64_t MeasureMatrix(const Fleet& fleet, const berth_tensor& matrix) {
  uint64_t most = TensorBytes(matrix);
  for (ChipIndex index = 0; index < fleet.size(); ++index) {
    const Chip& chip = fleet.chip(index);
    most = std::max(
        most,
        RoundUp(chip.driver->MeasureTensor(chip.index, BERTH_SPACE_PARAMETER, matrix).value_or(0),
                chip.info().alignment));
  }
  return most;
}

absl::Status Arrange(Node& node, std::vector<uint64_t> expert_uses, Deployment& deployment) {
  const LoadRequest& request = deployment.request;
  const std::shared_ptr<const Calbin>& calbin = deployment.interface.value().calbin();
  deployment.arranged = calbin;
  if (request.expert_budget_bytes > 0 && !request.assist_chip.empty())
    return Invalid("a model cannot have both an expert budget and a helper");
  if (request.expert_budget_bytes > 0) {
    manifest::Manifest manifest = calbin->manifest();
    BERTH_ASSIGN_OR_RETURN(
        ExpertPools pools,
        ExpertPools::Create(manifest, request.expert_budget_bytes,
                            std::bind_front(MeasureMatrix, std::cref(node.fleet))));
    // Damage must show now, and not when some request happens to choose that expert.
    BERTH_RETURN_IF_ERROR(calbin->VerifyContents());
    deployment.experts =
        std::make_unique<BudgetedExperts>(std::move(pools), std::move(expert_uses));
    deployment.arranged = calbin->With(manifest);
  } else if (!request.assist_chip.empty()) {
    BERTH_ASSIGN_OR_RETURN(Assisted assisted, Annotate(Assisted::Unfold(calbin->manifest()),
                                                       Quoted(request.path.native())));
    deployment.assistance =
        std::make_unique<Assistance>(calbin->manifest(), std::move(assisted.ways),
                                     node.options.watchdog, [&node] { node.ReportFault(); });
    deployment.helper_calbin = calbin->With(assisted.helper);
    deployment.arranged = calbin->With(assisted.primary);
  }
  return absl::OkStatus();
}

absl::StatusOr<Site> FindSiteOf(bool is_helper, const Node& node, const Deployment& deployment,
                                const Deployment* leaving) {
  const Fleet& fleet = node.fleet;
  const LoadRequest& request = deployment.request;
  const Calbin& calbin = is_helper ? *deployment.helper_calbin : *deployment.arranged;
  const uint32_t slots = deployment.arranged == deployment.interface.value().calbin()
                             ? node.options.jobs_in_flight
                             : 1;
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
      entry->second =
          Footprint::Measure(calbin, static_cast<int>(logical), chip, KvPagesOf(deployment), slots);
    return entry->second;
  };

  const bool needs_links = NeedsLinks(calbin.manifest());
  PlacementProblem problem = {
      .model = request.name,
      .chip_count = static_cast<size_t>(calbin.manifest().chips_size()),
      .are_linked = [&](ChipIndex left,
                        ChipIndex right) { return !needs_links || fleet.AreLinked(left, right); },
      .measure = [&](size_t logical, ChipIndex index) -> absl::StatusOr<uint64_t> {
        BERTH_ASSIGN_OR_RETURN(const Footprint footprint, measure(logical, index));
        return footprint.total_bytes();
      },
      .previous = fleet.Find(deployment.last_chips).value_or(std::vector<ChipIndex>())};
  BERTH_RETURN_IF_ERROR(DescribeNode(node, deployment, leaving, is_helper, problem));
  for (PlacementProblem::Chip& chip : problem.chips) {
    if (!is_helper && chip.id == request.assist_chip) chip.unavailable = "its own helper";
  }
  BERTH_ASSIGN_OR_RETURN(
      problem.pinned, fleet.Find(is_helper ? std::span(&request.assist_chip, 1) : request.chips));
  for (const ChipIndex index : problem.pinned) {
    if (std::ranges::count(problem.allowed, index) == 0) {
      return Invalid("the virtual device ", Quoted(request.virtual_device),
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

}  // namespace

absl::StatusOr<std::shared_ptr<Deployment>> CreateDeployment(Node& node, const LoadRequest& request,
                                                             std::vector<uint64_t> expert_uses) {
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
  BERTH_RETURN_IF_ERROR(Arrange(node, std::move(expert_uses), *deployment));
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
  return FindSiteOf(/*is_helper=*/false, node, deployment, leaving);
}

absl::StatusOr<Site> FindHelperSite(const Node& node, const Deployment& deployment) {
  return FindSiteOf(/*is_helper=*/true, node, deployment, nullptr);
}

absl::StatusOr<std::unique_ptr<ResidentModel>> LoadResidence(const Deployment& deployment,
                                                             const Site& site) {
  BERTH_ASSIGN_OR_RETURN(
      auto residence,
      ResidentModel::Load(deployment.arranged, site.chips, site.footprints, KvPagesOf(deployment)));
  if (deployment.assistance != nullptr) residence->SetCourse(deployment.assistance->NewCourse());
  if (deployment.experts != nullptr) {
    BERTH_ASSIGN_OR_RETURN(
        auto cache, deployment.experts->NewCache(*deployment.arranged, residence->chips()[0]));
    residence->SetCourse(std::move(cache));
  }
  return residence;
}

}  // namespace berth
