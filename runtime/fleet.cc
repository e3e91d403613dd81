#include "runtime/fleet.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {

absl::StatusOr<Fleet> Fleet::Create(std::vector<std::unique_ptr<Driver>> drivers) {
  Fleet fleet;
  fleet.drivers_ = std::move(drivers);
  for (const std::unique_ptr<Driver>& driver : fleet.drivers_) {
    BERTH_RETURN_IF_ERROR(fleet.AddDevices(*driver));
  }
  if (fleet.chips_.empty()) return absl::FailedPreconditionError("the drivers found no chips");
  fleet.DescribeTopology();
  return fleet;
}

absl::Status Fleet::AddDevices(Driver& driver) {
  const Inventory& inventory = driver.inventory();
  // Two specs of one driver number their devices on from each other.
  auto ordinal = std::ranges::count(devices_, driver.name(), &DeviceReport::driver);
  for (uint32_t index = 0; index < inventory.devices.size(); ++index) {
    const berth_device_info& info = inventory.devices[index];
    DeviceReport device = {.id = absl::StrCat(driver.name(), ordinal++),
                           .driver = driver.name(),
                           .driver_version = GetText(inventory.info.version),
                           .model = GetText(info.model),
                           .hardware_id = GetText(info.hardware_id),
                           .bus_address = GetText(info.bus_address),
                           .firmware_version = GetText(info.firmware_version),
                           .numa_node = info.numa_node,
                           .deterministic = inventory.info.deterministic != 0};
    if (!device.hardware_id.empty()) {
      BERTH_ASSIGN_OR_RETURN(DeviceLock lock, Annotate(DeviceLock::Take(device.hardware_id),
                                                       absl::StrCat("cannot use ", device.id, " (",
                                                                    device.hardware_id, ")")));
      locks_.push_back(std::move(lock));
    }
    for (uint32_t chip = 0, count = 0; chip < inventory.chips.size(); ++chip) {
      if (inventory.chips[chip].device != index) continue;
      chips_.push_back({absl::StrCat(device.id, "-", count++), &driver, chip});
      device_of_.push_back(devices_.size());
      device.isolated = inventory.chips[chip].reset_groups[BERTH_RESET_WORKER] != BERTH_NO_GROUP;
    }
    devices_.push_back(std::move(device));
  }
  return absl::OkStatus();
}

void Fleet::DescribeTopology() {
  for (ChipIndex index = 0; index < size(); ++index) {
    DeviceReport& device = devices_[device_of_[index]];
    std::vector<ChipIndex> reach = Reach(index, BERTH_RESET_DOMAIN);
    if (reach.empty()) reach = Reach(index, BERTH_RESET_WORKER);
    const bool is_device = reach.size() > 1 && reach == FindTarget(device.id).value();
    domains_.push_back(is_device ? device.id : chips_[reach.empty() ? index : reach[0]].id);

    DeviceReport::Chip& report = device.chips.emplace_back(
        chips_[index].id, chips_[index].info().memory_bytes, domains_.back());
    for (ChipIndex other = 0; other < size(); ++other) {
      if (other != index && AreLinked(index, other)) report.links.push_back(chips_[other].id);
    }
  }
}

absl::StatusOr<std::vector<ChipIndex>> Fleet::Find(std::span<const std::string> ids) const {
  std::vector<ChipIndex> found;
  for (const std::string& id : ids) {
    const ChipIndex index = std::ranges::find(chips_, id, &Chip::id) - chips_.begin();
    if (index == size()) return NoSuch("chip", id);
    if (std::ranges::count(found, index) > 0) return Invalid("the chip ", id, " is listed twice");
    found.push_back(index);
  }
  return found;
}

absl::StatusOr<std::vector<ChipIndex>> Fleet::FindTarget(const std::string& name) const {
  std::vector<ChipIndex> found;
  for (ChipIndex index = 0; index < size(); ++index) {
    // A domain's name is that of a chip or of a device.
    if (chips_[index].id == name || devices_[device_of_[index]].id == name) found.push_back(index);
  }
  if (found.empty()) return NoSuch("chip, reset domain or device", name);
  return found;
}

absl::Status Fleet::NoSuch(std::string_view kind, std::string_view name) const {
  return Error(
      absl::StatusCode::kNotFound, "there is no ", kind, " ", Quoted(name), ". The chips are ",
      absl::StrJoin(chips_, ", ", [](std::string* out, const Chip& chip) { *out += chip.id; }),
      ".");
}

std::vector<std::string> Fleet::Ids(std::span<const ChipIndex> chips) const {
  std::vector<std::string> ids;
  for (const ChipIndex index : chips) ids.push_back(chips_[index].id);
  return ids;
}

bool Fleet::AreLinked(ChipIndex left, ChipIndex right) const {
  const int32_t group = chips_[left].info().link_group;
  return group != BERTH_NO_GROUP && chips_[left].driver == chips_[right].driver &&
         group == chips_[right].info().link_group;
}

std::vector<ChipIndex> Fleet::Reach(ChipIndex chip, uint32_t level) const {
  const int32_t group = chips_[chip].info().reset_groups[level];
  std::vector<ChipIndex> reach;
  for (ChipIndex other = 0; group != BERTH_NO_GROUP && other < size(); ++other) {
    if (chips_[other].driver == chips_[chip].driver &&
        chips_[other].info().reset_groups[level] == group) {
      reach.push_back(other);
    }
  }
  return reach;
}

void Fleet::CloseDrivers() {
  for (const std::unique_ptr<Driver>& driver : drivers_) driver->Close();
}

}  // namespace berth
