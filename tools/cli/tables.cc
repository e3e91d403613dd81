#include "tools/cli/tables.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/utf8.h"

namespace berth::cli {
namespace {

std::string List(const google::protobuf::RepeatedPtrField<std::string>& items) {
  return absl::StrJoin(items, ",");
}

// A last column, if any row has a pod.
template <typename Rows>
void AddPods(const Rows& rows, Table& table) {
  if (std::ranges::all_of(rows, [](const auto& row) { return row.pod().empty(); })) return;
  table[0].emplace_back("POD");
  for (int i = 0; i < rows.size(); ++i) table[i + 1].push_back(rows[i].pod());
}

std::string WithNotes(const Table& table, const std::string& notes) {
  return FormatTable(table) + (notes.empty() ? "" : "\n" + PrintableLines(notes));
}

Table ModelsTable(const v1::ListModelsResponse& models) {
  Table table = {{"NAME", "STATE", "GENERATION", "CHIPS", "VDEVICE", "MEMORY", "RUNNING", "WAITING",
                  "DIGEST"}};
  for (const v1::Model& model : models.models()) {
    table.push_back(
        {model.name(), v1::Model::State_Name(model.state()), absl::StrCat(model.generation()),
         List(model.chips()) + (model.pinned() ? " (pinned)" : ""), model.virtual_device(),
         FormatBytes(model.memory_bytes()), absl::StrCat(model.running_requests()),
         absl::StrCat(model.waiting_requests()), model.digest()});
  }
  return table;
}

Table HealthTable(const v1::Health& health) {
  Table table = {{"CHIP", "STATE", "DOMAIN", "MEMORY", "JOBS", "FAILED", "RESETS", "MODELS"}};
  for (const v1::ChipHealth& chip : health.chips()) {
    table.push_back(
        {chip.id(), v1::ChipHealth::State_Name(chip.state()), chip.reset_domain(),
         FormatBytes(chip.memory_used_bytes()) + " of " + FormatBytes(chip.memory_bytes()),
         absl::StrCat(chip.jobs_completed()), absl::StrCat(chip.jobs_failed()),
         absl::StrCat(chip.resets()), List(chip.models())});
  }
  AddPods(health.chips(), table);
  return table;
}

}  // namespace

std::string NotesOn(const v1::Model& model) {
  std::string notes;
  if (!model.reason().empty()) absl::StrAppend(&notes, model.name(), ": ", model.reason(), "\n");
  for (int i = 0; model.replicas_size() > 1 && i < model.replicas_size(); ++i) {
    const v1::Model::Replica& replica = model.replicas(i);
    if (replica.state() != v1::Model::READY)
      absl::StrAppend(&notes, model.name(), ": replica ", i + 1, " is ",
                      v1::Model::State_Name(replica.state()), "\n");
  }
  if (const v1::Model::Loading& loading = model.loading(); loading.total_bytes() > 0) {
    absl::StrAppend(&notes, model.name(), ": ", FormatBytes(loading.copied_bytes()), " of ",
                    FormatBytes(loading.total_bytes()), " are loaded\n");
  }
  if (model.has_experts()) {
    const v1::Model::Experts& experts = model.experts();
    absl::StrAppendFormat(&notes, "%s: its experts have %s, with %d hits and %d misses\n",
                          model.name(), FormatBytes(experts.resident_bytes()), experts.hits(),
                          experts.misses());
  }
  if (model.has_assist()) {
    const v1::Model::Assist& assist = model.assist();
    absl::StrAppendFormat(&notes, "%s: its helper %s has a share of %d%%: %s\n", model.name(),
                          assist.chip(), assist.percent(), assist.reason());
  }
  return PrintableLines(notes);
}

std::string FormatModels(const v1::ListModelsResponse& models) {
  if (models.models().empty()) return "No model is loaded.\n";
  std::string notes;
  for (const v1::Model& model : models.models()) notes += NotesOn(model);
  return WithNotes(ModelsTable(models), notes);
}

std::string FormatHealth(const v1::Health& health) {
  std::string notes;
  for (const v1::ChipHealth& chip : health.chips()) {
    if (!chip.note().empty()) absl::StrAppend(&notes, chip.id(), ": ", chip.note(), "\n");
    if (chip.action().empty()) continue;
    absl::StrAppend(&notes, chip.id(), ": ", chip.reason(), chip.reason().empty() ? "" : ". ",
                    chip.action(), "\n");
  }
  return WithNotes(HealthTable(health), notes);
}

std::string FormatDevices(const v1::ListDevicesResponse& devices) {
  Table boards = {{"DEVICE", "DRIVER", "MODEL", "FIRMWARE", "BUS", "NUMA", "RUNS IN"}};
  Table chips = {{"CHIP", "MEMORY", "RESET DOMAIN", "LINKS"}};
  for (const v1::Device& device : devices.devices()) {
    boards.push_back({device.id(), device.driver() + " " + device.driver_version(), device.model(),
                      device.firmware_version(), device.bus_address(),
                      device.numa_node() < 0 ? "" : absl::StrCat(device.numa_node()),
                      device.absent()     ? "(absent)"
                      : device.isolated() ? "a worker"
                                          : "the server"});
    for (const v1::Device::Chip& chip : device.chips()) {
      chips.push_back(
          {chip.id(), FormatBytes(chip.memory_bytes()), chip.reset_domain(), List(chip.links())});
    }
  }
  std::string notes = FormatTable(chips);
  for (const auto& driver : devices.unavailable_drivers())
    absl::StrAppend(&notes, "\n", driver.driver(), " is unavailable: ", driver.reason(), "\n");
  return WithNotes(boards, notes);
}

std::string FormatVirtualDevices(const v1::ListVirtualDevicesResponse& devices) {
  if (devices.virtual_devices().empty()) return "There is no virtual device.\n";
  Table table = {{"NAME", "CHIPS", "USED", "QUOTA", "RESERVED", "SHARE", "OWNER", "MODELS"}};
  for (const v1::VirtualDevice& device : devices.virtual_devices()) {
    table.push_back(
        {device.name(), List(device.chips()), FormatBytes(device.memory_used_bytes()),
         device.memory_quota_bytes() > 0 ? FormatBytes(device.memory_quota_bytes()) : "",
         device.reserved_bytes() > 0 ? FormatBytes(device.reserved_bytes()) : "",
         absl::StrCat(device.share()), device.owner(), List(device.models())});
  }
  AddPods(devices.virtual_devices(), table);
  return FormatTable(table);
}

std::string FormatEvent(const v1::Event& event) {
  const std::string requests = event.requests().empty() ? "" : " [" + List(event.requests()) + "]";
  return Printable(absl::StrFormat("%s %s %-17s %s: %s%s", event.time(),
                                   event.warning() ? "WARN" : "INFO", event.kind(), event.subject(),
                                   event.message(), requests)) +
         "\n";
}

}  // namespace berth::cli
