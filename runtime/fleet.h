#ifndef BERTH_RUNTIME_FLEET_H_
#define BERTH_RUNTIME_FLEET_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "executor/chip.h"
#include "runtime/device_lock.h"
#include "runtime/reports.h"

namespace berth {

// A chip's place in the Fleet.
using ChipIndex = size_t;

// The chips of all open drivers, and how they are connected. It never changes.
class Fleet {
 public:
  // Names the devices and chips, and takes ownership of the physical ones.
  static absl::StatusOr<Fleet> Create(std::vector<std::unique_ptr<Driver>> drivers);

  size_t size() const { return chips_.size(); }
  const Chip& chip(ChipIndex index) const { return chips_[index]; }
  // The device's id if the domain is a whole device of several chips, else its first chip's.
  const std::string& domain(ChipIndex index) const { return domains_[index]; }
  const std::vector<DeviceReport>& devices() const { return devices_; }

  // The errors list what there is.
  absl::StatusOr<std::vector<ChipIndex>> Find(std::span<const std::string> ids) const;
  // The chips of a chip, a reset domain or a device.
  absl::StatusOr<std::vector<ChipIndex>> FindTarget(const std::string& name) const;

  std::vector<std::string> Ids(std::span<const ChipIndex> chips) const;
  bool AreLinked(ChipIndex left, ChipIndex right) const;
  // The chips that such a reset takes down. Empty if the chip has no such reset.
  std::vector<ChipIndex> Reach(ChipIndex chip, uint32_t level) const;

  // See Driver::Close().
  void CloseDrivers();

 private:
  absl::Status AddDevices(Driver& driver);
  void DescribeTopology();
  absl::Status NoSuch(std::string_view kind, std::string_view name) const;

  std::vector<DeviceLock> locks_;
  std::vector<std::unique_ptr<Driver>> drivers_;
  std::vector<DeviceReport> devices_;
  // These three go by ChipIndex.
  std::vector<Chip> chips_;
  std::vector<size_t> device_of_;
  std::vector<std::string> domains_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_FLEET_H_
