// What a caller may see. A confined one sees its owner's virtual devices, their models and
// their chips, and no text that could name another's model.

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/utf8.h"
#include "server/access/gate.h"

namespace berth {

Session::Holdings Session::OwnHoldings() const {
  Holdings own;
  for (const VirtualDevice& device : VirtualDevices()) {
    own.virtual_devices.insert(device.name);
    own.chips.insert(device.chips.begin(), device.chips.end());
  }
  for (const ModelReport& model : runtime_.Models()) {
    if (own.virtual_devices.contains(model.virtual_device)) own.models.insert(model.name);
  }
  return own;
}

std::string Session::Qualified(const std::string& model) const {
  return caller_.is_pod ? *caller_.owner + "/" + model : model;
}

std::string Session::Unqualified(std::string_view text) const {
  return caller_.is_pod ? absl::StrReplaceAll(text, {{Qualified(""), ""}}) : std::string(text);
}

std::vector<VirtualDevice> Session::VirtualDevices() const {
  std::vector<VirtualDevice> devices = runtime_.VirtualDevices();
  if (!caller_.owner) return devices;
  std::erase_if(devices,
                [&](const VirtualDevice& device) { return device.owner != caller_.owner; });
  for (VirtualDevice& device : devices) {
    for (std::string& model : device.models) model = Unqualified(model);
  }
  return devices;
}

std::vector<ModelReport> Session::Models() const {
  std::vector<ModelReport> models = runtime_.Models();
  if (!caller_.owner) return models;
  const Holdings own = OwnHoldings();
  std::erase_if(models, [&](const ModelReport& model) {
    return !own.virtual_devices.contains(model.virtual_device);
  });
  for (ModelReport& model : models) model.name = Unqualified(model.name);
  return models;
}

absl::StatusOr<ModelReport> Session::Model(const std::string& name) const {
  for (ModelReport& model : Models()) {
    if (model.name == name) return std::move(model);
  }
  return Error(absl::StatusCode::kNotFound, "there is no model ", Quoted(name));
}

std::vector<DeviceReport> Session::Devices() const {
  std::vector<DeviceReport> devices = runtime_.Devices();
  if (!caller_.owner) return devices;
  const Holdings own = OwnHoldings();
  for (DeviceReport& device : devices) {
    std::erase_if(device.chips,
                  [&](const DeviceReport::Chip& chip) { return !own.chips.contains(chip.id); });
    for (DeviceReport::Chip& chip : device.chips)
      std::erase_if(chip.links, [&](const std::string& link) { return !own.chips.contains(link); });
  }
  std::erase_if(devices, [](const DeviceReport& device) { return device.chips.empty(); });
  return devices;
}

std::vector<ChipReport> Session::Health() const {
  std::vector<ChipReport> chips = runtime_.Health();
  if (!caller_.owner) return chips;
  const Holdings own = OwnHoldings();
  std::erase_if(chips, [&](const ChipReport& chip) { return !own.chips.contains(chip.id); });
  for (ChipReport& chip : chips) {
    std::erase_if(chip.models,
                  [&](const std::string& model) { return !own.models.contains(model); });
    for (std::string& model : chip.models) model = Unqualified(model);
    chip.reason.clear();
  }
  return chips;
}

std::vector<Event> Session::EventsAfter(uint64_t& sequence) const {
  std::vector<Event> events = runtime_.EventsAfter(sequence);
  if (!events.empty()) sequence = events.back().sequence;
  if (!caller_.owner || events.empty()) return events;
  const Holdings own = OwnHoldings();
  std::erase_if(events, [&](const Event& event) {
    if (event.kind.starts_with("chip_")) return !own.chips.contains(event.subject);
    if (event.kind.starts_with("vdevice_")) return !own.virtual_devices.contains(event.subject);
    return !event.kind.starts_with("model_") || !own.models.contains(event.subject);
  });
  // A name may have been another owner's before.
  for (Event& event : events) {
    event.message.clear();
    event.subject = Unqualified(event.subject);
  }
  return events;
}

std::vector<TimelineEntry> Session::RecentJobs() const {
  std::vector<TimelineEntry> jobs = runtime_.RecentJobs();
  if (!caller_.owner) return jobs;
  std::set<uint64_t> generations;
  for (const ModelReport& model : Models()) generations.insert(model.generation);
  std::erase_if(
      jobs, [&](const TimelineEntry& job) { return !generations.contains(job.record.generation); });
  return jobs;
}

std::set<std::string> Session::LoadableNames() const { return Roots().Names(); }

absl::StatusOr<std::vector<Upload>> Session::ListUploads() const {
  BERTH_ASSIGN_OR_RETURN(const Uploads* uploads, UploadStore());
  return uploads->List(caller_.owner);
}

}  // namespace berth
