#include "runtime/runtime.h"

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "driver_shim/open_driver.h"
#include "runtime/maintenance.h"
#include "runtime/models.h"
#include "runtime/node.h"
#include "runtime/node_reports.h"
#include "runtime/persistence.h"
#include "runtime/reconciler.h"
#include "runtime/supervisor.h"

namespace berth {

struct Runtime::Parts {
  Parts(const RuntimeOptions& options, Fleet fleet) : node(options, std::move(fleet)) {}

  ~Parts() {
    supervisor.reset();
    // Closing the drivers ends every job, and only then may their buffers go.
    std::vector<std::unique_ptr<ResidentModel>> residences;
    for (const std::shared_ptr<Deployment>& deployment : node.deployments) {
      if (deployment->assistance != nullptr)
        residences.push_back(deployment->assistance->Withdraw("").helper);
      if (deployment->executor == nullptr) continue;
      residences.push_back(deployment->executor->Detach(Executor::Job::kAbandon).residence);
    }
    node.fleet.CloseDrivers();
  }

  Node node;
  Reconciler reconciler{node};
  berth::Models models{node, reconciler};
  Maintenance maintenance{node, reconciler, models};
  std::optional<Supervisor> supervisor;
};

Runtime::Runtime(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Runtime::~Runtime() = default;

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Create(const RuntimeOptions& options) {
  // A worker also needs time for calls that are not jobs, such as copying weights.
  const DriverSettings settings = {.host_threads = options.threads,
                                   .worker_patience = std::max<std::chrono::milliseconds>(
                                       options.watchdog, std::chrono::seconds(1))};
  std::vector<std::unique_ptr<Driver>> drivers;
  std::vector<UnavailableDriver> unavailable;
  for (const std::string& spec : options.drivers) {
    absl::StatusOr<std::unique_ptr<Driver>> driver = OpenDriver(spec, settings);
    if (absl::IsUnavailable(driver.status()) && unavailable.size() + 1 < options.drivers.size()) {
      unavailable.push_back(
          {Printable(spec.substr(0, spec.find(':'))), std::string(driver.status().message())});
      continue;
    }
    BERTH_ASSIGN_OR_RETURN(drivers.emplace_back(), std::move(driver));
  }
  return Create(options, std::move(drivers), std::move(unavailable));
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Create(
    const RuntimeOptions& options, std::vector<std::unique_ptr<Driver>> drivers,
    std::vector<UnavailableDriver> unavailable) {
  if (options.jobs_in_flight < 1 || options.jobs_in_flight > kMaxSlots) {
    return Invalid("a model can have 1 or ", kMaxSlots, " jobs in flight");
  }
  BERTH_ASSIGN_OR_RETURN(Fleet fleet, Fleet::Create(std::move(drivers)));
  auto parts = std::make_unique<Parts>(options, std::move(fleet));
  {
    const std::lock_guard control(parts->node.control);
    BERTH_RETURN_IF_ERROR(RestoreState(parts->node));
    for (const auto& [driver, reason] : unavailable)
      parts->node.events.Warn("driver_unavailable", driver, reason);
    parts->node.unavailable_drivers = std::move(unavailable);
    parts->reconciler.Reconcile();
    BERTH_RETURN_IF_ERROR(SaveState(parts->node));
  }
  parts->supervisor.emplace(parts->node, parts->reconciler);
  return std::unique_ptr<Runtime>(new Runtime(std::move(parts)));
}

absl::Status Runtime::Load(const LoadRequest& request) { return parts_->models.Load(request); }

absl::Status Runtime::Unload(const std::string& name, const Scope& scope) {
  return parts_->models.Unload(name, scope);
}

absl::StatusOr<ModelSignature> Runtime::Describe(const std::string& model,
                                                 const Scope& scope) const {
  return parts_->models.Describe(model, scope);
}

absl::StatusOr<std::shared_ptr<Answer>> Runtime::Generate(const std::string& model,
                                                          const GenerateRequest& request,
                                                          const Scope& scope) {
  return parts_->models.Submit(
      model, scope, [&](const ModelInterface& target) { return target.Prepare(request); });
}

absl::StatusOr<std::shared_ptr<Answer>> Runtime::Infer(const std::string& model,
                                                       std::span<const HostTensor> inputs,
                                                       Urgency urgency, const Scope& scope) {
  return parts_->models.Submit(
      model, scope, [&](const ModelInterface& target) { return target.Prepare(inputs, urgency); });
}

absl::StatusOr<std::shared_ptr<Answer>> Runtime::Embed(const std::string& model,
                                                       const EmbedRequest& request,
                                                       const Scope& scope) {
  return parts_->models.Submit(
      model, scope, [&](const ModelInterface& target) { return target.Prepare(request); });
}

absl::Status Runtime::CreateVirtualDevice(const VirtualDevice& device) {
  return parts_->maintenance.CreateVirtualDevice(device);
}

absl::Status Runtime::NamePod(const std::string& virtual_device, const std::string& pod) {
  return parts_->maintenance.NamePod(virtual_device, pod);
}

absl::Status Runtime::DeleteVirtualDevice(const std::string& name) {
  return parts_->maintenance.DeleteVirtualDevice(name);
}

absl::Status Runtime::Cordon(const std::string& target) {
  return parts_->maintenance.Cordon(target);
}

absl::Status Runtime::Drain(const std::string& target) { return parts_->maintenance.Drain(target); }

absl::Status Runtime::Uncordon(const std::string& target) {
  return parts_->maintenance.Uncordon(target);
}

absl::Status Runtime::Reset(const std::string& target) { return parts_->maintenance.Reset(target); }

absl::Status Runtime::InjectFault(const std::string& chip, const std::string& kind,
                                  uint32_t after_jobs) {
  return parts_->maintenance.InjectFault(chip, kind, after_jobs);
}

void Runtime::Note(std::string_view kind, std::string_view subject, std::string_view message) {
  parts_->node.events.Note(kind, subject, message);
}

std::vector<ModelReport> Runtime::Models() const { return ReportModels(parts_->node); }

std::vector<ChipReport> Runtime::Health() const { return ReportChips(parts_->node); }

std::vector<DeviceReport> Runtime::Devices() const { return parts_->node.fleet.devices(); }

std::vector<UnavailableDriver> Runtime::UnavailableDrivers() const {
  return parts_->node.unavailable_drivers;
}

std::vector<VirtualDevice> Runtime::VirtualDevices() const {
  return ReportVirtualDevices(parts_->node);
}

std::vector<Event> Runtime::EventsAfter(uint64_t sequence,
                                        std::chrono::milliseconds patience) const {
  return parts_->node.events.After(sequence, patience);
}

std::vector<TimelineEntry> Runtime::RecentJobs() const { return parts_->node.timeline.Entries(); }

void Runtime::Shutdown(std::chrono::milliseconds timeout) {
  parts_->models.Close(timeout);
  const std::lock_guard control(parts_->node.control);
  for (const std::shared_ptr<Deployment>& deployment : parts_->node.deployments)
    deployment->expert_uses_due = {};
  parts_->reconciler.SaveOrWarn();
}

}  // namespace berth
