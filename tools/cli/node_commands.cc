// devices, health, events, vdevice, and the commands on chips.

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/tables.h"

namespace berth::cli {
namespace {

absl::Status ActOnChips(const Arguments& arguments,
                        absl::StatusOr<v1::Health> (Client::*action)(const v1::Target&)) {
  v1::Target target;
  target.set_name(arguments.name);
  BERTH_ASSIGN_OR_RETURN(const v1::Health health, (Client(arguments.endpoint).*action)(target));
  return Report(arguments.json, health, FormatHealth(health));
}

}  // namespace

absl::Status DevicesCommand(const Arguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto devices, Client(arguments.endpoint).ListDevices());
  return Report(arguments.json, devices, FormatDevices(devices));
}

absl::Status HealthCommand(const Arguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const v1::Health health, Client(arguments.endpoint).GetHealth());
  BERTH_RETURN_IF_ERROR(Report(arguments.json, health, FormatHealth(health)));
  for (const v1::ChipHealth& chip : health.chips()) {
    if (chip.state() == v1::ChipHealth::RECOVERING || chip.state() == v1::ChipHealth::FAILED) {
      return Error(absl::StatusCode::kUnavailable, chip.id(), " is not healthy");
    }
  }
  return absl::OkStatus();
}

absl::Status EventsCommand(const Arguments& arguments) {
  Client client(arguments.endpoint);
  if (arguments.follow) {
    return client.WatchEvents([&](const v1::Events& events) {
      for (const v1::Event& event : events.events())
        Print(arguments.json ? ToJson(event) : FormatEvent(event));
    });
  }
  BERTH_ASSIGN_OR_RETURN(const v1::Events events, client.ListEvents());
  std::string text;
  for (const v1::Event& event : events.events()) text += FormatEvent(event);
  return Report(arguments.json, events, text);
}

absl::Status CreateVdeviceCommand(const Arguments& arguments) {
  v1::VirtualDevice request;
  request.set_name(arguments.name);
  request.mutable_chips()->Add(arguments.chips.begin(), arguments.chips.end());
  request.set_memory_quota_bytes(arguments.memory);
  request.set_owner(arguments.owner);
  BERTH_ASSIGN_OR_RETURN(const auto device,
                         Client(arguments.endpoint).CreateVirtualDevice(request));
  return Report(arguments.json, device, "The virtual device " + arguments.name + " is created\n");
}

absl::Status ListVdevicesCommand(const Arguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto devices, Client(arguments.endpoint).ListVirtualDevices());
  return Report(arguments.json, devices, FormatVirtualDevices(devices));
}

absl::Status DeleteVdeviceCommand(const Arguments& arguments) {
  v1::DeleteVirtualDeviceRequest request;
  request.set_name(arguments.name);
  BERTH_ASSIGN_OR_RETURN(const auto response,
                         Client(arguments.endpoint).DeleteVirtualDevice(request));
  return Report(arguments.json, response, "The virtual device " + arguments.name + " is deleted\n");
}

absl::Status ResetCommand(const Arguments& arguments) {
  return ActOnChips(arguments, &Client::Reset);
}
absl::Status CordonCommand(const Arguments& arguments) {
  return ActOnChips(arguments, &Client::Cordon);
}
absl::Status DrainCommand(const Arguments& arguments) {
  return ActOnChips(arguments, &Client::Drain);
}
absl::Status UncordonCommand(const Arguments& arguments) {
  return ActOnChips(arguments, &Client::Uncordon);
}

absl::Status FaultCommand(const Arguments& arguments) {
  v1::Fault request;
  request.set_chip(arguments.name);
  request.set_kind(arguments.fault);
  request.set_after_jobs(arguments.after_jobs);
  BERTH_ASSIGN_OR_RETURN(const v1::Fault fault, Client(arguments.endpoint).Inject(request));
  return Report(arguments.json, fault,
                absl::StrFormat("%s will meet %s after %d more jobs\n", fault.chip(),
                                Printable(fault.kind()), fault.after_jobs()));
}

}  // namespace berth::cli
