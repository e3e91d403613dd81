#include "server/dra/slice.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

namespace berth::dra {
namespace {

constexpr size_t kMaxAttributeBytes = 64;

// Linked chips are all linked with each other, so the least id among them can name the group.
std::string LinkGroupOf(const DeviceReport::Chip& chip) {
  return chip.links.empty() ? chip.id : std::min(chip.id, std::ranges::min(chip.links));
}

}  // namespace

nlohmann::json SliceDevices(std::span<const DeviceReport> boards,
                            const std::set<std::string>& withheld) {
  nlohmann::json devices = nlohmann::json::array();
  std::map<std::string, int> chips_in_domain;
  for (const DeviceReport& board : boards) {
    for (const DeviceReport::Chip& chip : board.chips) {
      const int place = chips_in_domain[chip.reset_domain]++;
      if (board.absent || withheld.contains(chip.id)) continue;
      nlohmann::json device = {{"name", chip.id}};
      device["capacity"]["memory"]["value"] = std::to_string(chip.memory_bytes);
      nlohmann::json& attributes = device["attributes"];
      attributes["driver"]["string"] = board.driver;
      attributes["board"]["string"] = board.id;
      attributes["resetDomain"]["string"] = chip.reset_domain;
      attributes["placeInDomain"]["int"] = place;
      attributes["linkGroup"]["string"] = LinkGroupOf(chip);
      attributes["deterministic"]["bool"] = board.deterministic;
      if (board.model.size() <= kMaxAttributeBytes) attributes["model"]["string"] = board.model;
      if (board.numa_node >= 0) attributes["numaNode"]["int"] = board.numa_node;
      devices.push_back(std::move(device));
    }
  }
  return devices;
}

}  // namespace berth::dra
