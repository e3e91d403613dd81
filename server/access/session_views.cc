// What a caller may see. A confined one sees its owner's virtual devices, their models and
// their chips, under the owner's own names, and no text that could name another's model.

#include <algorithm>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "server/access/gate.h"

namespace berth {

Session::Holdings Session::OwnHoldings() const {
  Holdings own;
  for (const VirtualDevice& device : runtime_.VirtualDevices()) {
    if (device.owner != caller_.owner) continue;
    own.chips.insert(device.chips.begin(), device.chips.end());
    own.models.insert(device.models.begin(), device.models.end());
  }
  return own;
}

std::vector<VirtualDevice> Session::VirtualDevices() const {
  std::vector<VirtualDevice> devices = runtime_.VirtualDevices();
  if (!caller_.owner) return devices;
  std::erase_if(devices,
                [&](const VirtualDevice& device) { return device.owner != caller_.owner; });
  for (VirtualDevice& device : devices) {
    for (std::string& model : device.models) model = OwnName(model);
  }
  return devices;
}

std::vector<ModelReport> Session::Models() const {
  std::vector<ModelReport> models = runtime_.Models();
  if (!caller_.owner) return models;
  std::erase_if(models, [&](const ModelReport& model) { return model.owner != caller_.owner; });
  for (ModelReport& model : models) model.name = model.own_name;
  return models;
}

absl::StatusOr<ModelReport> Session::Model(const std::string& name) const {
  BERTH_ASSIGN_OR_RETURN(ModelReport model, runtime_.Model(name, caller_.owner));
  if (caller_.owner) model.name = model.own_name;
  return model;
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
    for (std::string& model : chip.models) model = OwnName(model);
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
    if (!event.owner.empty()) return event.owner != caller_.owner;
    return !event.kind.starts_with("chip_") || !own.chips.contains(event.subject);
  });
  for (Event& event : events) {
    // A chip's event may name any model that was on it.
    if (event.owner.empty()) event.message.clear();
    event.subject = std::string(absl::StripPrefix(event.subject, *caller_.owner + "/"));
  }
  return events;
}

std::vector<TimelineEntry> Session::RecentJobs() const {
  std::vector<TimelineEntry> jobs = runtime_.RecentJobs(/*names_requests=*/true);
  if (!caller_.owner) return jobs;
  std::set<uint64_t> generations;
  for (const ModelReport& model : Models()) {
    for (const ReplicaReport& replica : model.replicas) generations.insert(replica.generation);
  }
  std::erase_if(
      jobs, [&](const TimelineEntry& job) { return !generations.contains(job.record.generation); });
  return jobs;
}

std::vector<RequestHistory> Session::Requests() const {
  std::vector<RequestHistory> requests = runtime_.Requests();
  if (!caller_.owner) return requests;
  std::erase_if(requests,
                [&](const RequestHistory& request) { return request.owner != caller_.owner; });
  for (RequestHistory& request : requests) request.model = OwnName(request.model);
  return requests;
}

std::set<std::string> Session::LoadableNames() const { return Roots().Names(); }

absl::StatusOr<std::vector<Upload>> Session::ListUploads() const {
  BERTH_ASSIGN_OR_RETURN(const Uploads* uploads, UploadStore());
  return uploads->List(caller_.owner);
}

}  // namespace berth
