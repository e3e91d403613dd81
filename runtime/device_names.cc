#include "runtime/device_names.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"

namespace berth {

std::vector<DeviceName> AssignNames(std::span<DeviceName> found,
                                    std::span<const DeviceName> known) {
  std::set<std::string> taken;
  std::vector<DeviceName> absent;
  for (const DeviceName& card : known) {
    taken.insert(card.id);
    const auto same = std::ranges::find(found, card.hardware_id, &DeviceName::hardware_id);
    if (same == found.end()) {
      absent.push_back(card);
    } else if (same->driver == card.driver) {
      same->id = card.id;
    }
  }
  for (DeviceName& device : found) {
    for (int number = 0; device.id.empty(); ++number) {
      const std::string id = absl::StrCat(device.driver, number);
      if (taken.insert(id).second) device.id = id;
    }
  }
  return absent;
}

}  // namespace berth
