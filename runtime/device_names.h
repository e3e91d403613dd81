// Names devices so that a card keeps its name when others are added or removed. Pins, cordons and
// failures are stored by name, so they follow the card.

#ifndef BERTH_RUNTIME_DEVICE_NAMES_H_
#define BERTH_RUNTIME_DEVICE_NAMES_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace berth {

struct DeviceName {
  std::string id;  // "sim1"
  std::string driver;
  std::string hardware_id;  // Empty if the driver gives none.
  uint32_t chips = 0;
};

// Sets the id of each of `found`. One that is `known` by its driver and hardware id gets the id
// that it had. Any other gets its driver's lowest number that no card has, present or not. Returns
// the known cards that no driver has found.
std::vector<DeviceName> AssignNames(std::span<DeviceName> found, std::span<const DeviceName> known);

}  // namespace berth

#endif  // BERTH_RUNTIME_DEVICE_NAMES_H_
