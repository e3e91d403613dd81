#include "server/kubelet/offers.h"

#include <algorithm>
#include <tuple>

#include "runtime/runtime.h"
#include "server/kubelet/options.h"

namespace berth::kubelet {

std::string ResourceOf(const std::string& driver) { return "berth.local/" + driver; }

std::vector<Offer> ListOffers(std::span<const DeviceReport> devices, bool by_domain) {
  std::vector<Offer> offers;
  for (const DeviceReport& device : devices) {
    if (device.absent) continue;
    for (const DeviceReport::Chip& chip : device.chips) {
      const std::string& id = by_domain ? chip.reset_domain : chip.id;
      auto offer = std::ranges::find(offers, id, &Offer::id);
      if (offer == offers.end())
        offer = offers.insert(offer, {id, device.driver, device.id, device.numa_node});
      offer->chips.insert(chip.id);
    }
  }
  return offers;
}

Ids Withholding::Decide(const Runtime& runtime) {
  // A pod's device may go or come meanwhile. Its chips are not an operator's for that.
  std::vector<VirtualDevice> devices = runtime.VirtualDevices();
  const std::vector<ChipReport> health = runtime.Health();
  std::ranges::move(runtime.VirtualDevices(), std::back_inserter(devices));
  return Decide(health, devices, std::chrono::steady_clock::now());
}

Ids Withholding::Decide(std::span<const ChipReport> chips,
                        std::span<const VirtualDevice> virtual_devices,
                        std::chrono::steady_clock::time_point now) {
  Ids withheld;
  Ids of_pods;
  for (const VirtualDevice& device : virtual_devices) {
    const bool is_own = device.labels.contains("kind") && device.labels.at("kind") == own_kind_;
    (is_own ? of_pods : withheld).insert(device.chips.begin(), device.chips.end());
  }
  for (const ChipReport& chip : chips) {
    bool is_out = chip.state != ChipState::kHealthy;
    if (chip.state == ChipState::kRecovering) {
      is_out =
          now - recovering_since_.try_emplace(chip.id, now).first->second >= kRecoveryPatience ||
          last_.contains(chip.id);
    } else {
      recovering_since_.erase(chip.id);
    }
    if (is_out || (!chip.models.empty() && !of_pods.contains(chip.id))) withheld.insert(chip.id);
  }
  return last_ = withheld;
}

Ids Prefer(std::span<const Offer> offers, const Ids& available, Ids required, size_t size) {
  struct Board {
    bool is_begun = false;
    std::vector<std::string> free;
  };
  std::map<std::string, Board> boards;
  for (const Offer& offer : offers) {
    if (required.contains(offer.id)) {
      boards[offer.board].is_begun = true;
    } else if (available.contains(offer.id)) {
      boards[offer.board].free.push_back(offer.id);
    }
  }
  Ids chosen = std::move(required);
  while (chosen.size() < size && !boards.empty()) {
    const size_t wanted = size - chosen.size();
    // A board that is begun; else the smallest that is enough; else the largest.
    const auto best = std::ranges::min_element(boards, {}, [&](const auto& entry) {
      const size_t free = entry.second.free.size();
      return std::tuple(!entry.second.is_begun, free < wanted,
                        free < wanted ? wanted - free : free - wanted);
    });
    const std::vector<std::string>& free = best->second.free;
    std::copy_n(free.begin(), std::min(wanted, free.size()), std::inserter(chosen, chosen.end()));
    boards.erase(best);
  }
  return chosen;
}

}  // namespace berth::kubelet
