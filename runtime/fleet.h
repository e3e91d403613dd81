#ifndef BERTH_RUNTIME_FLEET_H_
#define BERTH_RUNTIME_FLEET_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "executor/chip.h"
#include "runtime/control/topology.h"
#include "runtime/device_lock.h"
#include "runtime/device_names.h"
#include "runtime/reports.h"

namespace berth {

using control::ChipIndex;
using control::Chips;

// The open drivers of a node, and their chips. It never changes, so any thread may use it.
class Fleet {
 public:
  // Names the devices and chips, and takes ownership of the physical ones. A device of `known`
  // keeps its name, or is listed as absent. Fails if another process has one of the devices.
  static absl::StatusOr<Fleet> Create(std::vector<std::unique_ptr<Driver>> drivers,
                                      std::span<const DeviceName> known);

  const control::Topology& topology() const { return *topology_; }
  // An absent chip has no driver.
  const Chip& chip(ChipIndex index) const { return chips_[index]; }
  const std::vector<DeviceReport>& devices() const { return devices_; }

  // See Driver::Close().
  void CloseDrivers();

 private:
  absl::Status AddDevice(Driver& driver, uint32_t index, const std::string& id,
                         std::vector<control::ChipFacts>& facts);
  void AddAbsentDevice(const DeviceName& device, std::vector<control::ChipFacts>& facts);
  void DescribeChips();

  std::vector<DeviceLock> locks_;
  std::vector<std::unique_ptr<Driver>> drivers_;
  std::vector<DeviceReport> devices_;
  std::vector<Chip> chips_;  // By ChipIndex.
  std::optional<control::Topology> topology_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_FLEET_H_
