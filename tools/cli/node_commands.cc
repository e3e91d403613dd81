// devices, health, events, vdevice, and the commands on chips.

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/wanted.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/tables.h"

namespace berth::cli {
namespace {

// Of the commands that take only the name of a virtual device, a chip, a domain or a device.
struct NameArguments : CommonArguments {
  std::string name;
};

struct EventsArguments : CommonArguments {
  bool follow = false;
};

struct VdeviceArguments : NameArguments {
  std::vector<std::string> chips;
  uint64_t memory = 0;
  uint64_t reserve = 0;
  uint32_t share = 1;
  std::string owner;
};

struct FaultArguments : NameArguments {
  std::string fault;
  uint32_t after_jobs = 0;
};

absl::Status ActOnChips(const NameArguments& arguments,
                        absl::StatusOr<v1::Health> (Client::*action)(const v1::Target&)) {
  v1::Target target;
  target.set_name(arguments.name);
  BERTH_ASSIGN_OR_RETURN(const v1::Health health, (Client(arguments.endpoint).*action)(target));
  return Report(arguments.json, health, FormatHealth(health));
}

absl::Status DevicesCommand(const CommonArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto devices, Client(arguments.endpoint).ListDevices());
  return Report(arguments.json, devices, FormatDevices(devices));
}

absl::Status HealthCommand(const CommonArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const v1::Health health, Client(arguments.endpoint).GetHealth());
  BERTH_RETURN_IF_ERROR(Report(arguments.json, health, FormatHealth(health)));
  for (const v1::ChipHealth& chip : health.chips()) {
    if (chip.state() == v1::ChipHealth::RECOVERING || chip.state() == v1::ChipHealth::FAILED ||
        chip.state() == v1::ChipHealth::ABSENT) {
      return Error(absl::StatusCode::kUnavailable, chip.id(), " is not healthy");
    }
  }
  return absl::OkStatus();
}

absl::Status EventsCommand(const EventsArguments& arguments) {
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

void AddEvents(Commands& commands) {
  auto [command, arguments] = commands.Add("events", "Show what has happened", EventsCommand);
  command.AddSwitch("-f,--follow", arguments.follow, "Go on showing new events");
}

absl::Status CreateVdeviceCommand(const VdeviceArguments& arguments) {
  v1::VirtualDevice request;
  request.set_name(arguments.name);
  request.mutable_chips()->Add(arguments.chips.begin(), arguments.chips.end());
  request.set_memory_quota_bytes(arguments.memory);
  request.set_owner(arguments.owner);
  request.set_reserved_bytes(arguments.reserve);
  request.set_share(arguments.share);
  BERTH_ASSIGN_OR_RETURN(const auto device,
                         Client(arguments.endpoint).CreateVirtualDevice(request));
  return Report(arguments.json, device, "The virtual device " + arguments.name + " is created\n");
}

absl::Status ListVdevicesCommand(const CommonArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto devices, Client(arguments.endpoint).ListVirtualDevices());
  return Report(arguments.json, devices, FormatVirtualDevices(devices));
}

absl::Status DeleteVdeviceCommand(const NameArguments& arguments) {
  v1::DeleteVirtualDeviceRequest request;
  request.set_name(arguments.name);
  BERTH_ASSIGN_OR_RETURN(const auto response,
                         Client(arguments.endpoint).DeleteVirtualDevice(request));
  return Report(arguments.json, response, "The virtual device " + arguments.name + " is deleted\n");
}

void AddVdevice(Commands& commands) {
  Command vdevice = commands.AddBare("vdevice", "Create, list and delete virtual devices");
  auto [create, created] =
      commands.Add("create", "Create a virtual device", CreateVdeviceCommand, &vdevice);
  create.Add("NAME", created.name, "Its name").Required().Utf8();
  create.AddList("--chips", created.chips, "Its chips").Required().Utf8();
  create.AddSize("--memory", created.memory, "The most that its models may take of those chips");
  create.AddSize("--reserve", created.reserve,
                 "Memory that is kept for its models, in equal parts on its chips");
  create.Add("--share", created.share, "Its weight in the division of each chip's time")
      .Between(1, kMaxShare)
      .ShowDefault();
  create.Add("--owner", created.owner, "Whose it is").Utf8().Label("NAME");
  commands.Add("list", "List the virtual devices", ListVdevicesCommand, &vdevice);
  auto [remove, removed] = commands.Add("delete", "Delete a virtual device that has no models",
                                        DeleteVdeviceCommand, &vdevice);
  remove.Add("NAME", removed.name, "Its name").Required().Utf8();
}

absl::Status ResetCommand(const NameArguments& arguments) {
  return ActOnChips(arguments, &Client::Reset);
}
absl::Status CordonCommand(const NameArguments& arguments) {
  return ActOnChips(arguments, &Client::Cordon);
}
absl::Status DrainCommand(const NameArguments& arguments) {
  return ActOnChips(arguments, &Client::Drain);
}
absl::Status UncordonCommand(const NameArguments& arguments) {
  return ActOnChips(arguments, &Client::Uncordon);
}

void AddTarget(Commands::Added<NameArguments> added) {
  added.command.Add("TARGET", added.arguments.name, "A chip, a reset domain or a device")
      .Required()
      .Utf8();
}

absl::Status FaultCommand(const FaultArguments& arguments) {
  v1::Fault request;
  request.set_chip(arguments.name);
  request.set_kind(arguments.fault);
  request.set_after_jobs(arguments.after_jobs);
  BERTH_ASSIGN_OR_RETURN(const v1::Fault fault, Client(arguments.endpoint).Inject(request));
  return Report(arguments.json, fault,
                absl::StrFormat("%s will meet %s after %d more jobs\n", fault.chip(),
                                Printable(fault.kind()), fault.after_jobs()));
}

void AddFault(Commands& commands) {
  auto [command, arguments] =
      commands.Add("fault", "Inject a fault, on a server with --allow-faults", FaultCommand);
  command.Add("CHIP", arguments.name, "The chip").Required().Utf8();
  command
      .Add("KIND", arguments.fault,
           "ccu-exception, hang, corrupt-output, device-lost, driver-crash, ...")
      .Required()
      .Utf8();
  command.Add("--after-jobs", arguments.after_jobs, "Let the chip start this many jobs first");
}

}  // namespace

void AddNodeCommands(Commands& commands) {
  commands.Add("devices", "List the devices, their chips and their links", DevicesCommand);
  commands.Add("health", "Show each chip's state; fails if one is unhealthy", HealthCommand);
  AddEvents(commands);
  AddVdevice(commands);
  AddTarget(commands.Add("reset", "Reset a domain, and check that it comes back", ResetCommand));
  AddTarget(commands.Add("cordon", "Close chips to new models", CordonCommand));
  AddTarget(commands.Add("drain", "Cordon chips, and move or suspend their models", DrainCommand));
  AddTarget(commands.Add("uncordon", "Put chips back in service", UncordonCommand));
  AddFault(commands);
}

}  // namespace berth::cli
