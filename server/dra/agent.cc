#include "server/dra/agent.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/status.h"
#include "base/utf8.h"
#include "server/dra/claims.h"
#include "server/dra/plugin.h"
#include "server/dra/slice.h"
#include "server/kubelet/node_provisioner.h"
#include "server/kubelet/troubles.h"

namespace berth::dra {
namespace {

using Clock = std::chrono::steady_clock;
using kubelet::Ids;

// Returns false if it was stopped first.
bool Sleep(const std::stop_token& stop, Clock::duration time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

class NodeAgent final : public Agent {
 public:
  NodeAgent(Runtime& runtime, const Gate& gate, const Options& options, ApiServer api)
      : runtime_(runtime),
        options_(options),
        api_(std::move(api)),
        provisioner_(runtime, gate, options.claims_folder, kubelet::kClaimKind) {}

  absl::Status Start() {
    if (const size_t chips = runtime_.Health().size(); chips > kMaxChips)
      return Invalid("--dra takes at most ", kMaxChips, " chips, and this node has ", chips);
    BERTH_ASSIGN_OR_RETURN(std::vector<kubelet::Lease> saved, provisioner_.Read());
    troubles_.Tell("claims", claims_.Restore(std::move(saved)));
    BERTH_RETURN_IF_ERROR(plugin_.emplace().Start(
        options_, {.prepare = std::bind_front(&NodeAgent::Prepare, this),
                   .release = std::bind_front(&NodeAgent::Release, this),
                   .on_registration = std::bind_front(&NodeAgent::OnRegistration, this)}));
    publisher_ = std::jthread(std::bind_front(&NodeAgent::KeepPublished, this));
    sweeper_ = std::jthread(std::bind_front(&NodeAgent::SweepClaims, this));
    return absl::OkStatus();
  }

  void Withdraw() override {
    sweeper_ = {};
    publisher_ = {};
    plugin_.reset();
  }

 private:
  absl::StatusOr<Allocation> Prepare(const ClaimId& claim) {
    const std::lock_guard lock(claims_mutex_);
    absl::StatusOr<Allocation> allocation = api_.ReadAllocation(claim);
    const absl::Status status = allocation.ok() ? Grant(claim, *allocation) : allocation.status();
    troubles_.Tell("claims", Annotate(status, "cannot prepare " + Quoted(claim.name)));
    BERTH_RETURN_IF_ERROR(status);
    return allocation;
  }

  // Needs claims_mutex_. Kubelet keeps asking until a chip is fit again.
  absl::Status Grant(const ClaimId& claim, const Allocation& allocation) {
    Ids chips;
    for (const Allocation::Chip& chip : allocation.chips) chips.insert(chip.id);
    for (const ChipReport& chip : runtime_.Health()) {
      if (chips.contains(chip.id) && chip.state != ChipState::kHealthy && !claims_.Has(claim)) {
        return Error(absl::StatusCode::kFailedPrecondition, chip.id,
                     " is not available. See `berth health` on the node.");
      }
    }
    return claims_.Prepare(claim, chips, allocation.pod);
  }

  absl::Status Release(const ClaimId& claim) {
    const std::lock_guard lock(claims_mutex_);
    return claims_.Release(claim);
  }

  void OnRegistration(const absl::Status& status) {
    troubles_.Tell(std::string(kDriverName), status);
    if (!status.ok()) return;
    runtime_.Note({.kind = "kubelet_registered",
                   .subject = std::string(kDriverName),
                   .message = "kubelet knows of the DRA plugin"});
    kubelet_is_new_ = true;
    is_registered_ = true;
  }

  // It never waits for a claim, so that a slow unload does not delay the news of a dead chip.
  void KeepPublished(const std::stop_token& stop) {
    kubelet::Withholding withholding(kubelet::kClaimKind);
    nlohmann::json tried;
    nlohmann::json published;
    Clock::time_point next_check;
    Clock::duration interval = kShortestCheckInterval;
    do {
      // Kubelet fails a pod whose plugin it does not know, and tries again only after a minute.
      if (!is_registered_) continue;
      const nlohmann::json devices = SliceDevices(runtime_.Devices(), withholding.Decide(runtime_));
      if (kubelet_is_new_.exchange(false) || devices != tried) {
        interval = kShortestCheckInterval;
      } else if (Clock::now() < next_check) {
        continue;
      }
      tried = devices;
      const absl::Status status = api_.Publish(devices, devices != published);
      troubles_.Tell("slice", status);
      if (status.ok()) published = devices;
      next_check = Clock::now() + interval;
      interval = std::min<Clock::duration>(2 * interval, kLongestCheckInterval);
    } while (Sleep(stop, kLookInterval));
  }

  // A kubelet that has lost its records never releases the claims that it had prepared.
  void SweepClaims(const std::stop_token& stop) {
    const auto list = [&] {
      const std::lock_guard lock(claims_mutex_);
      return claims_.List();
    };
    do {
      for (const ClaimId& claim : list()) {
        const std::lock_guard lock(claims_mutex_);
        if (!stop.stop_requested() && absl::IsNotFound(api_.ReadAllocation(claim).status()))
          troubles_.Tell("claims", claims_.Release(claim));
      }
    } while (Sleep(stop, kLongestCheckInterval));
  }

  Runtime& runtime_;
  const Options options_;
  const ApiServer api_;
  kubelet::Troubles troubles_{runtime_};
  std::atomic<bool> is_registered_ = false;
  std::atomic<bool> kubelet_is_new_ = false;

  // Held from reading an allocation to acting on it, so that an older one never wins.
  std::mutex claims_mutex_;
  kubelet::NodeProvisioner provisioner_;
  Claims claims_{provisioner_, options_};

  std::optional<Plugin> plugin_;
  std::jthread publisher_;
  std::jthread sweeper_;
};

}  // namespace

absl::Status CheckOptions(const Options& options) {
  if (!IsFolder(options.kubelet_folder / "plugins_registry")) {
    return Error(absl::StatusCode::kFailedPrecondition, Quoted(options.kubelet_folder.native()),
                 " has no folder plugins_registry. Run this on a Kubernetes node, or give "
                 "--kubelet-dir.");
  }
  if (options.node_name.empty()) return Invalid("--dra needs --node-name, or NODE_NAME");
  const auto longest = options.claims_folder / "claim-000000000000/berth.sock";
  BERTH_RETURN_IF_ERROR(
      Annotate(Address::Resolve(longest.native()).status(), "--state-dir is too long"));
  return ApiServer::Find(options).status();
}

absl::StatusOr<std::unique_ptr<Agent>> Agent::Start(Runtime& runtime, const Gate& gate,
                                                    const Options& options) {
  BERTH_ASSIGN_OR_RETURN(ApiServer api, ApiServer::Find(options));
  auto agent = std::make_unique<NodeAgent>(runtime, gate, options, std::move(api));
  BERTH_RETURN_IF_ERROR(agent->Start());
  return agent;
}

}  // namespace berth::dra
