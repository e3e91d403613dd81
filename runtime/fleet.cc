#include "runtime/fleet.h"

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"

namespace berth {

absl::StatusOr<Fleet> Fleet::Create(std::vector<std::unique_ptr<Driver>> drivers,
                                    std::span<const DeviceName> known) {
  Fleet fleet;
  fleet.drivers_ = std::move(drivers);
  std::vector<DeviceName> found;
  for (const std::unique_ptr<Driver>& driver : fleet.drivers_) {
    for (const berth_device_info& info : driver->inventory().devices)
      found.push_back(
          {.driver = driver->name(), .hardware_id = Printable(GetText(info.hardware_id))});
  }
  const std::vector<DeviceName> absent = AssignNames(found, known);

  std::vector<control::ChipFacts> facts;
  auto name = found.begin();
  for (const std::unique_ptr<Driver>& driver : fleet.drivers_) {
    for (uint32_t index = 0; index < driver->inventory().devices.size(); ++index)
      BERTH_RETURN_IF_ERROR(fleet.AddDevice(*driver, index, name++->id, facts));
  }
  if (facts.empty()) return absl::FailedPreconditionError("the drivers found no chips");
  for (const DeviceName& device : absent) fleet.AddAbsentDevice(device, facts);
  fleet.topology_.emplace(std::move(facts));
  fleet.DescribeChips();
  return fleet;
}

absl::Status Fleet::AddDevice(Driver& driver, uint32_t index, const std::string& id,
                              std::vector<control::ChipFacts>& facts) {
  const Inventory& inventory = driver.inventory();
  const berth_device_info& info = inventory.devices[index];
  DeviceReport& device =
      devices_.emplace_back(DeviceReport{.id = id,
                                         .driver = driver.name(),
                                         .driver_version = GetText(inventory.info.version),
                                         .model = GetText(info.model),
                                         .hardware_id = GetText(info.hardware_id),
                                         .bus_address = GetText(info.bus_address),
                                         .firmware_version = GetText(info.firmware_version),
                                         .numa_node = info.numa_node,
                                         .deterministic = inventory.info.deterministic != 0});
  if (!device.hardware_id.empty()) {
    BERTH_ASSIGN_OR_RETURN(
        DeviceLock lock, Annotate(DeviceLock::Take(device.hardware_id),
                                  absl::StrCat("cannot use ", id, " (", device.hardware_id, ")")));
    locks_.push_back(std::move(lock));
  }

  // A driver numbers its groups as it likes. On the node, a group has the index of its first chip.
  const auto group_of = [&](const auto& own_group) -> int32_t {
    if (own_group(chips_.back().info()) == BERTH_NO_GROUP) return BERTH_NO_GROUP;
    const auto is_member = [&](const Chip& other) {
      return other.driver == &driver && own_group(other.info()) == own_group(chips_.back().info());
    };
    return static_cast<int32_t>(std::ranges::find_if(chips_, is_member) - chips_.begin());
  };
  for (uint32_t chip = 0, count = 0; chip < inventory.chips.size(); ++chip) {
    if (inventory.chips[chip].device != index) continue;
    chips_.push_back({absl::StrCat(id, "-", count++), &driver, chip});
    control::ChipFacts& added = facts.emplace_back(control::ChipFacts{
        .id = chips_.back().id,
        .device = id,
        .kind = absl::StrCat(device.driver, " ", device.driver_version, " ", device.model),
        .memory_bytes = inventory.chips[chip].memory_bytes,
        .link_group = group_of([](const berth_chip_info& other) { return other.link_group; })});
    for (uint32_t level = 0; level < BERTH_RESET_LEVEL_COUNT; ++level) {
      added.reset_groups[level] =
          group_of([&](const berth_chip_info& other) { return other.reset_groups[level]; });
    }
    device.isolated = added.reset_groups[BERTH_RESET_WORKER] != BERTH_NO_GROUP;
  }
  return absl::OkStatus();
}

void Fleet::AddAbsentDevice(const DeviceName& device, std::vector<control::ChipFacts>& facts) {
  devices_.push_back({.id = device.id,
                      .driver = device.driver,
                      .hardware_id = device.hardware_id,
                      .absent = true});
  for (uint32_t chip = 0; chip < device.chips; ++chip) {
    chips_.push_back({.id = absl::StrCat(device.id, "-", chip)});
    facts.push_back({.id = chips_.back().id, .device = device.id, .is_absent = true});
  }
}

void Fleet::DescribeChips() {
  const control::Topology& chips = topology();
  for (ChipIndex index = 0; index < chips.size(); ++index) {
    DeviceReport& device = *std::ranges::find(devices_, chips[index].device, &DeviceReport::id);
    device.chips.push_back({chips[index].id, chips[index].memory_bytes, chips.DomainName(index)});
    for (ChipIndex other = 0; other < chips.size(); ++other) {
      if (other != index && chips.AreLinked(index, other))
        device.chips.back().links.push_back(chips[other].id);
    }
  }
}

void Fleet::CloseDrivers() {
  for (const std::unique_ptr<Driver>& driver : drivers_) driver->Close();
}

}  // namespace berth
