// The calls of berth.v1 about chips, events and virtual devices.

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/host.h"
#include "server/service.h"
#include "server/translation.h"

namespace berth {
namespace {

using rpc::Context;
using rpc::Output;
using rpc::Poller;

v1::Health HealthOf(const Session& session) {
  v1::Health health;
  AddAll(session.Health(), health.mutable_chips());
  health.set_server_memory_bytes(ResidentBytes());
  return health;
}

v1::Events EventsOf(const Session& session, uint64_t& after) {
  v1::Events events;
  AddAll(session.EventsAfter(after), events.mutable_events());
  return events;
}

absl::StatusOr<v1::ListDevicesResponse> ListDevices(const Context& context,
                                                    const v1::ListDevicesRequest& /*request*/) {
  v1::ListDevicesResponse response;
  AddAll(context.session->Devices(), response.mutable_devices());
  if (const auto node = context.session->WholeNode(); node.ok())
    AddAll((*node)->UnavailableDrivers(), response.mutable_unavailable_drivers());
  return response;
}

absl::StatusOr<v1::Health> GetHealth(const Context& context, const v1::HealthRequest& /*request*/) {
  return HealthOf(*context.session);
}

absl::StatusOr<Poller> WatchHealth(const Context& context, const v1::HealthRequest& /*request*/) {
  return rpc::Watch(
      context, [&context, sent = std::optional<std::string>()]() mutable -> absl::StatusOr<Output> {
        BERTH_ASSIGN_OR_RETURN(const Session session, context.gate.Admit(context.evidence));
        const v1::Health health = HealthOf(session);
        std::string summary;
        for (const v1::ChipHealth& chip : health.chips())
          absl::StrAppend(&summary, chip.state(), " ", chip.resets(), " ", chip.reason(), "\n");
        return std::exchange(sent, summary) == summary ? Output() : Output::More(health);
      });
}

absl::StatusOr<v1::Events> ListEvents(const Context& context, const v1::EventsRequest& request) {
  uint64_t after = request.after_sequence();
  return EventsOf(*context.session, after);
}

absl::StatusOr<Poller> WatchEvents(const Context& context, const v1::EventsRequest& request) {
  return rpc::Watch(
      context, [&context, after = request.after_sequence()]() mutable -> absl::StatusOr<Output> {
        BERTH_ASSIGN_OR_RETURN(const Session session, context.gate.Admit(context.evidence));
        const v1::Events events = EventsOf(session, after);
        return events.events().empty() ? Output() : Output::More(events);
      });
}

absl::StatusOr<v1::ListJobsResponse> ListJobs(const Context& context,
                                              const v1::ListJobsRequest& /*request*/) {
  v1::ListJobsResponse response;
  AddAll(context.session->RecentJobs(), response.mutable_jobs());
  return response;
}

absl::StatusOr<v1::ListRequestsResponse> ListRequests(const Context& context,
                                                      const v1::ListRequestsRequest& query) {
  std::vector<RequestHistory> requests = context.session->Requests();
  std::erase_if(requests, [&](const RequestHistory& request) {
    return (!query.id().empty() && request.id != query.id()) ||
           (!query.model().empty() && request.model != query.model()) ||
           (query.suspect() && !request.is_suspect);
  });
  if (query.limit() > 0 && requests.size() > query.limit()) {
    if (query.slowest()) std::ranges::stable_sort(requests, {}, &RequestHistory::elapsed);
    requests.erase(requests.begin(), requests.end() - query.limit());
    std::ranges::stable_sort(requests, {}, &RequestHistory::arrived);
  }
  v1::ListRequestsResponse response;
  AddAll(requests, response.mutable_requests());
  return response;
}

absl::StatusOr<v1::VirtualDevice> CreateVirtualDevice(const Context& context,
                                                      const v1::VirtualDevice& request) {
  const VirtualDevice device = FromApi(request);
  BERTH_RETURN_IF_ERROR(context.session->CreateVirtualDevice(device));
  return ToApi(device);
}

absl::StatusOr<v1::DeleteVirtualDeviceResponse> DeleteVirtualDevice(
    const Context& context, const v1::DeleteVirtualDeviceRequest& request) {
  BERTH_RETURN_IF_ERROR(context.session->DeleteVirtualDevice(request.name()));
  v1::DeleteVirtualDeviceResponse response;
  response.set_name(request.name());
  return response;
}

absl::StatusOr<v1::ListVirtualDevicesResponse> ListVirtualDevices(
    const Context& context, const v1::ListVirtualDevicesRequest& /*request*/) {
  v1::ListVirtualDevicesResponse response;
  AddAll(context.session->VirtualDevices(), response.mutable_virtual_devices());
  return response;
}

absl::StatusOr<v1::Health> CordonChips(const Context& context, const v1::Target& target) {
  BERTH_RETURN_IF_ERROR(context.session->Cordon(target.name()));
  return HealthOf(*context.session);
}

// For the changes that the caller waits for.
template <auto kChange>
absl::StatusOr<v1::Health> Maintain(const Context& context, const v1::Target& target) {
  BERTH_RETURN_IF_ERROR((*context.session.*kChange)(target.name(), context.wait()));
  return HealthOf(*context.session);
}

absl::StatusOr<v1::Fault> Inject(const Context& context, const v1::Fault& fault) {
  BERTH_RETURN_IF_ERROR(
      context.session->InjectFault(fault.chip(), fault.kind(), fault.after_jobs()));
  return fault;
}

}  // namespace

std::vector<rpc::Method> NodeMethods() {
  using enum CallKind;
  return {rpc::Unary("ListDevices", Role::kReadOnly, kQuery, ListDevices),
          rpc::Unary("GetHealth", Role::kReadOnly, kQuery, GetHealth),
          rpc::Polled("WatchHealth", Role::kReadOnly, kStream, WatchHealth),
          rpc::Unary("ListEvents", Role::kReadOnly, kQuery, ListEvents),
          rpc::Polled("WatchEvents", Role::kReadOnly, kStream, WatchEvents),
          rpc::Unary("ListJobs", Role::kReadOnly, kQuery, ListJobs),
          rpc::Unary("ListRequests", Role::kReadOnly, kQuery, ListRequests),
          rpc::Unary("ListVirtualDevices", Role::kReadOnly, kQuery, ListVirtualDevices),
          rpc::Unary("CreateVirtualDevice", Role::kAdmin, kMaintenance, CreateVirtualDevice),
          rpc::Unary("DeleteVirtualDevice", Role::kAdmin, kMaintenance, DeleteVirtualDevice),
          rpc::Unary("Cordon", Role::kAdmin, kMaintenance, CordonChips),
          rpc::Unary("Drain", Role::kAdmin, kMaintenance, Maintain<&Session::Drain>),
          rpc::Unary("Uncordon", Role::kAdmin, kMaintenance, Maintain<&Session::Uncordon>),
          rpc::Unary("Reset", Role::kAdmin, kMaintenance, Maintain<&Session::Reset>)};
}

std::vector<rpc::Method> FaultMethods() {
  return {rpc::Unary("Inject", Role::kAdmin, CallKind::kMaintenance, Inject)};
}

}  // namespace berth
