#include "server/kubelet/agent.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/status.h"
#include "base/utf8.h"
#include "server/address.h"
#include "server/kubelet/device_plugin.h"
#include "server/kubelet/node_provisioner.h"
#include "server/kubelet/troubles.h"
#include "server/relay.h"

namespace berth::kubelet {

using Clock = std::chrono::steady_clock;

absl::Status CheckOptions(const Options& options) {
  if (!IsFolder(options.kubelet_folder / "device-plugins")) {
    return Error(absl::StatusCode::kFailedPrecondition, Quoted(options.kubelet_folder.native()),
                 " has no folder device-plugins. Run this on a Kubernetes node, or give "
                 "--kubelet-dir.");
  }
  const auto longest = options.pods_folder / "pod-000000000000/berth.sock";
  return Annotate(Address::Resolve(longest.native()).status(), "--state-dir is too long");
}

class Agent::Work {
 public:
  Work(Runtime& runtime, const Gate& gate, const Options& options)
      : runtime_(runtime),
        options_(options),
        offers_(ListOffers(runtime.Devices(), options.allocates_domains)),
        provisioner_(runtime, gate, options.pods_folder, kPodKind) {}

  ~Work() { Withdraw(); }

  absl::Status Start() {
    BERTH_ASSIGN_OR_RETURN(const std::vector<Lease> saved, provisioner_.Read());
    troubles_.Tell("leases", leases_.Restore(saved, Clock::now()));
    NoteTakenOffers();
    for (auto& [driver, offers] : CurrentOffers()) {
      plugins_[driver] =
          DevicePlugin::Start(options_.kubelet_folder, std::move(offers), HandlersFor(driver));
    }
    health_thread_ = std::jthread([this](const std::stop_token& stop) { WatchHealth(stop); });
    pods_thread_ = std::jthread([this](const std::stop_token& stop) { WatchPods(stop); });
    return absl::OkStatus();
  }

  void Withdraw() {
    pods_thread_ = {};
    health_thread_ = {};
    plugins_.clear();
  }

 private:
  DevicePlugin::Handlers HandlersFor(const std::string& driver) {
    return {.allocate = [this](const Ids& ids,
                               const Ids& chips) -> absl::StatusOr<std::filesystem::path> {
              const std::lock_guard lock(leases_mutex_);
              const absl::StatusOr<std::string> name = leases_.Allocate(ids, chips, Clock::now());
              troubles_.Tell("allocation", name.status());
              BERTH_RETURN_IF_ERROR(name.status());
              return options_.pods_folder / *name;
            },
            .start =
                [this](const Ids& ids) {
                  const std::lock_guard lock(leases_mutex_);
                  return leases_.Start(ids, Clock::now());
                },
            .on_registration =
                [this, resource = ResourceOf(driver)](const absl::Status& status) {
                  troubles_.Tell(resource, status);
                  if (!status.ok()) return;
                  runtime_.Note({.kind = "kubelet_registered",
                                 .subject = resource,
                                 .message = "kubelet knows of its chips"});
                  const std::lock_guard lock(leases_mutex_);
                  leases_.LoseContact();
                }};
  }

  // Needs leases_mutex_, once the threads run.
  void NoteTakenOffers() {
    const std::lock_guard lock(mutex_);
    taken_.clear();
    for (const Offer& offer : offers_) {
      if (leases_.IsTakenOtherwise(offer)) taken_.insert(offer.id);
    }
  }

  // By driver.
  std::map<std::string, std::vector<Offer>> CurrentOffers() {
    const Ids withheld = withholding_.Decide(runtime_);
    const std::lock_guard lock(mutex_);
    std::map<std::string, std::vector<Offer>> current;
    for (Offer offer : offers_) {
      offer.is_available =
          !taken_.contains(offer.id) &&
          std::ranges::none_of(offer.chips, [&](const auto& id) { return withheld.contains(id); });
      current[offer.driver].push_back(std::move(offer));
    }
    return current;
  }

  // It never waits for a lease, so that a slow unload does not delay the news of a dead chip.
  void WatchHealth(const std::stop_token& stop) {
    for (uint64_t sequence = 0; !stop.stop_requested();) {
      const std::vector<Event> events = runtime_.EventsAfter(sequence, kLookInterval / 2);
      if (!events.empty()) sequence = events.back().sequence;
      for (auto& [driver, offers] : CurrentOffers()) plugins_.at(driver)->Update(std::move(offers));
    }
  }

  void WatchPods(const std::stop_token& stop) {
    std::condition_variable_any never;
    while (!stop.stop_requested()) {
      const Clock::time_point asked = Clock::now();
      const absl::StatusOr<Leases::Pods> pods = ListPods(options_.kubelet_folder);
      troubles_.Tell("pods", pods.status());
      std::unique_lock lock(leases_mutex_);
      pods.ok() ? troubles_.Tell("leases", leases_.Review(*pods, asked)) : leases_.LoseContact();
      NoteTakenOffers();
      never.wait_for(lock, stop, kLookInterval, [] { return false; });
    }
  }

  Runtime& runtime_;
  const Options options_;
  Troubles troubles_{runtime_};
  const std::vector<Offer> offers_;
  Withholding withholding_{kPodKind};  // The health thread's.
  NodeProvisioner provisioner_;

  std::mutex leases_mutex_;  // Taken before the next.
  Leases leases_{provisioner_};

  std::mutex mutex_;
  Ids taken_;  // Guarded by mutex_.

  std::map<std::string, std::unique_ptr<DevicePlugin>> plugins_;
  std::jthread health_thread_;
  std::jthread pods_thread_;
};

Agent::Agent(Runtime& runtime, const Gate& gate, const Options& options)
    : work_(std::make_unique<Work>(runtime, gate, options)) {}

Agent::~Agent() = default;

absl::Status Agent::Start() { return work_->Start(); }

void Agent::Withdraw() { work_->Withdraw(); }

}  // namespace berth::kubelet
