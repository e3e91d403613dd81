#include "runtime/runtime.h"

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "driver_shim/open_driver.h"
#include "runtime/chip_tests.h"
#include "runtime/control/changes.h"
#include "runtime/control_calls.h"
#include "runtime/node_reports.h"
#include "runtime/request_router.h"
#include "runtime/state_conversions.h"

namespace berth {
namespace {

using control::NodeState;

std::vector<std::string> HardwareIdsOf(const std::vector<std::unique_ptr<Driver>>& drivers) {
  std::vector<std::string> ids;
  for (const std::unique_ptr<Driver>& driver : drivers) {
    for (const berth_device_info& device : driver->inventory().devices)
      ids.push_back(Printable(GetText(device.hardware_id)));
  }
  return ids;
}

// A sick board must not keep the others from serving, so its models are not waited for.
bool IsBack(const NodeState& node, const control::ModelVersion& version) {
  const control::Replica* replica = version.Newest(/*is_helper=*/false);
  const auto is_sick = [&](ChipIndex chip) {
    return node.chips()[chip].is_resetting || node.chips()[chip].silent_since;
  };
  if (replica != nullptr && std::ranges::any_of(replica->chips(), is_sick)) return true;
  return version.generation > 0 || (version.is_stopped() && version.replicas.empty()) ||
         version.attempts.stops > 0 || (version.spec.is_on_demand && version.shape) ||
         version.role != control::ModelVersion::Role::kCurrent;
}

}  // namespace

struct Runtime::Parts {
  Parts(const RuntimeOptions& options, Fleet fleet, std::optional<StateFolder> folder,
        const state::State& stored)
      : controller(options, std::move(fleet), std::move(folder), stored),
        tests(controller, stored) {}

  template <typename Kind>
  absl::StatusOr<std::shared_ptr<Answer>> Submit(const std::string& model, const Kind& request,
                                                 const Scope& scope, std::string_view id) {
    return router.Submit({model, scope, id, request.urgency,
                          [&](const ModelInterface& target) { return target.Prepare(request); },
                          [&]() -> RequestRouter::Preparation {
                            return [request](const ModelInterface& target) {
                              return target.Prepare(request);
                            };
                          }});
  }

  Controller controller;
  ControlCalls calls{controller};
  RequestRouter router{controller};
  ChipTests tests;
  std::vector<UnavailableDriver> unavailable_drivers;
  bool has_started = false;  // Under the controller's lock.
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
  std::optional<StateFolder> folder;
  state::State stored;
  if (!options.state_folder.empty()) {
    BERTH_ASSIGN_OR_RETURN(folder, StateFolder::Open(options.state_folder));
    BERTH_ASSIGN_OR_RETURN(stored, folder->Read());
    Migrate(stored);
  }
  const std::vector<DeviceName> known = KnownDevices(stored, HardwareIdsOf(drivers));
  BERTH_ASSIGN_OR_RETURN(Fleet fleet, Fleet::Create(std::move(drivers), known));
  SetDevices(fleet.devices(), stored);

  auto parts = std::make_unique<Parts>(options, std::move(fleet), std::move(folder), stored);
  Controller& controller = parts->controller;
  const auto warn = [&](std::string kind, const std::string& subject, const std::string& message) {
    controller.events().Publish(
        {.kind = std::move(kind), .subject = subject, .message = message, .is_warning = true});
  };
  for (const auto& [driver, reason] : unavailable) warn("driver_unavailable", driver, reason);
  for (const DeviceReport& device : controller.fleet().devices()) {
    if (device.absent)
      warn("device_absent", device.id, "no driver has found " + device.hardware_id);
  }
  parts->unavailable_drivers = std::move(unavailable);
  std::unique_ptr<Runtime> runtime(new Runtime(std::move(parts)));
  if (options.awaits_stored_models) BERTH_RETURN_IF_ERROR(runtime->AwaitStoredModels());
  controller.writer().Compact();
  return runtime;
}

absl::Status Runtime::AwaitStoredModels(const Wait& wait) const {
  size_t back = 0;
  size_t all = 0;
  const absl::Status status = parts_->controller.Await(wait, "", [&](const NodeState& node) {
    if (parts_->has_started) return true;
    back = std::ranges::count_if(node.versions(),
                                 [&](const auto& entry) { return IsBack(node, entry.second); });
    all = node.versions().size();
    return parts_->has_started = back == all;
  });
  if (status.ok()) return status;
  return Error(absl::StatusCode::kUnavailable, "the server is starting: ", back, " of ", all,
               " replicas are back");
}

absl::Status Runtime::Load(const LoadRequest& request, const Wait& wait) {
  return parts_->calls.Load(request, wait);
}

absl::Status Runtime::Unload(const std::string& name, const Scope& scope, const Wait& wait,
                             const std::string& if_digest) {
  return parts_->calls.Unload(name, scope, wait, if_digest);
}

absl::StatusOr<LoadForecast> Runtime::Forecast(const LoadRequest& request) {
  return parts_->calls.Forecast(request);
}

absl::Status Runtime::Rollback(const RollbackRequest& request, const Wait& wait) {
  return parts_->calls.Rollback(request, wait);
}

absl::StatusOr<ModelSignature> Runtime::Describe(const std::string& model,
                                                 const Scope& scope) const {
  // Just after a restart, its calbin may not be open yet.
  constexpr auto kOpeningPatience = std::chrono::seconds(10);
  const auto is_open = [&](const NodeState& node) {
    const control::ModelVersion* version = control::LookUp(node, model, scope);
    return version == nullptr || version->shape || version->is_stopped();
  };
  parts_->controller.Await({std::chrono::steady_clock::now() + kOpeningPatience}, "", is_open)
      .IgnoreError();
  absl::StatusOr<std::shared_ptr<Servable>> servable;
  parts_->controller.Read([&](const NodeState& node, const Servables& servables) {
    const auto version = control::FindModel(node, model, scope);
    if (!version.ok()) {
      servable = version.status();
    } else if (const auto found = servables.find((*version)->id); found != servables.end()) {
      servable = found->second;
    } else {
      servable = (*version)->Unavailability();
    }
  });
  BERTH_RETURN_IF_ERROR(servable.status());
  return (*servable)->interface().Signature();
}

absl::StatusOr<std::shared_ptr<Answer>> Runtime::Generate(const std::string& model,
                                                          const GenerateRequest& request,
                                                          const Scope& scope, std::string_view id) {
  return parts_->Submit(model, request, scope, id);
}

absl::StatusOr<std::shared_ptr<Answer>> Runtime::Infer(const std::string& model,
                                                       std::span<const HostTensor> inputs,
                                                       Urgency urgency, const Scope& scope,
                                                       std::string_view id) {
  return parts_->router.Submit(
      {model, scope, id, urgency,
       [&](const ModelInterface& target) { return target.Prepare(inputs, urgency); },
       [&]() -> RequestRouter::Preparation {
         return [copy = std::vector(inputs.begin(), inputs.end()),
                 urgency](const ModelInterface& target) { return target.Prepare(copy, urgency); };
       }});
}

absl::StatusOr<std::shared_ptr<Answer>> Runtime::Embed(const std::string& model,
                                                       const EmbedRequest& request,
                                                       const Scope& scope, std::string_view id) {
  return parts_->Submit(model, request, scope, id);
}

absl::StatusOr<std::shared_ptr<Answer>> Runtime::Classify(const std::string& model,
                                                          const ClassifyRequest& request,
                                                          const Scope& scope, std::string_view id) {
  return parts_->Submit(model, request, scope, id);
}

absl::Status Runtime::CreateVirtualDevice(const VirtualDevice& device) {
  return parts_->calls.CreateVirtualDevice(device);
}

absl::Status Runtime::ChangeVirtualDevice(const VirtualDevice& device) {
  return parts_->calls.ChangeVirtualDevice(device);
}

absl::Status Runtime::SetLabels(const std::string& virtual_device, const Labels& labels) {
  return parts_->calls.SetLabels(virtual_device, labels);
}

absl::Status Runtime::DeleteVirtualDevice(const std::string& name) {
  return parts_->calls.DeleteVirtualDevice(name);
}

absl::Status Runtime::Cordon(const std::string& target) { return parts_->calls.Cordon(target); }

absl::Status Runtime::Drain(const std::string& target, const Wait& wait) {
  return parts_->calls.Drain(target, wait);
}

absl::Status Runtime::Uncordon(const std::string& target, const Wait& wait) {
  return parts_->calls.Uncordon(target, wait);
}

absl::Status Runtime::Reset(const std::string& target, const Wait& wait, const Scope& scope) {
  return parts_->calls.Reset(target, scope, wait);
}

absl::Status Runtime::ResetAndDiagnose(const std::string& target, const Wait& wait,
                                       const Scope& scope) {
  BERTH_ASSIGN_OR_RETURN(const Chips chips, parts_->calls.ChipsToReset(target));
  absl::Status status = Reset(target, wait, scope);
  if (!status.ok()) return status;
  for (const ChipIndex chip : chips) {
    const auto reset_again = [&] {
      return Reset(parts_->controller.fleet().topology()[chip].id, wait, scope);
    };
    status.Update(parts_->tests.CheckAfterReset(chip, reset_again, wait));
  }
  return status;
}

absl::StatusOr<Diagnosis> Runtime::Diagnose(const std::string& chip, DiagnosisLevel level,
                                            const Wait& wait) {
  return parts_->tests.Diagnose(chip, level, wait);
}

absl::StatusOr<Profile> Runtime::ProfileModel(const std::string& model,
                                              const ProfileRequest& request, const Scope& scope,
                                              const Wait& wait) {
  return parts_->tests.ProfileModel(model, request, scope, wait);
}

std::vector<Diagnosis> Runtime::Diagnoses() const { return parts_->tests.Diagnoses(); }

absl::Status Runtime::InjectFault(const std::string& chip, const std::string& kind,
                                  uint32_t after_jobs) {
  return parts_->calls.InjectFault(chip, kind, after_jobs);
}

void Runtime::Note(Event event) { parts_->controller.events().Publish(std::move(event)); }

std::vector<ModelReport> Runtime::Models() const { return ReportModels(parts_->controller); }

absl::StatusOr<ModelReport> Runtime::Model(const std::string& name, const Scope& scope) const {
  return ReportModel(parts_->controller, name, scope);
}

std::vector<ChipReport> Runtime::Health() const { return ReportChips(parts_->controller); }

std::vector<DeviceReport> Runtime::Devices() const { return parts_->controller.fleet().devices(); }

std::vector<UnavailableDriver> Runtime::UnavailableDrivers() const {
  return parts_->unavailable_drivers;
}

std::vector<VirtualDevice> Runtime::VirtualDevices() const {
  return ReportVirtualDevices(parts_->controller);
}

std::vector<Event> Runtime::EventsAfter(uint64_t sequence,
                                        std::chrono::milliseconds patience) const {
  return parts_->controller.events().After(sequence, patience);
}

std::vector<TimelineEntry> Runtime::RecentJobs(bool names_requests) const {
  std::vector<TimelineEntry> jobs = parts_->controller.timeline().Entries();
  if (!names_requests) return jobs;
  for (TimelineEntry& job : jobs)
    job.requests = parts_->controller.requests().IdsOf(job.record.job.requests);
  return jobs;
}

std::optional<FailedJob> Runtime::LastFailedJob() const {
  return parts_->controller.timeline().last_failure();
}

std::vector<RequestHistory> Runtime::Requests() const {
  return parts_->controller.requests().Histories();
}

void Runtime::Shutdown(std::chrono::milliseconds timeout) {
  Controller& controller = parts_->controller;
  const Time deadline = std::chrono::steady_clock::now() + timeout;
  parts_->calls.Close();
  parts_->router.Close();
  parts_->tests.Close();
  Servables servables;
  controller.Read([&](const NodeState&, const Servables& all) { servables = all; });
  for (const auto& [version, servable] : servables) {
    if (servable->executor().AwaitIdle(deadline)) continue;
    servable->executor().FailRequests(
        absl::UnavailableError("the server shut down before the request ended"));
  }
  const auto has_no_change_left = [](const NodeState& node) {
    return std::ranges::none_of(node.models(),
                                [](const auto& entry) { return entry.second.is_busy(); });
  };
  controller.Await({.deadline = deadline}, "", has_no_change_left).IgnoreError();
  controller.EndWaits();
  controller.writer().Compact();
}

}  // namespace berth
