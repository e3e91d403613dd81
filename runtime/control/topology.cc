#include "runtime/control/topology.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth::control {

bool Overlap(std::span<const ChipIndex> left, std::span<const ChipIndex> right) {
  return std::ranges::find_first_of(left, right) != left.end();
}

Topology::Topology(std::vector<ChipFacts> chips) : chips_(std::move(chips)), reaches_(size()) {
  for (ChipIndex chip = 0; chip < size(); ++chip) {
    by_id_[chips_[chip].id] = chip;
    Chips domain = {chip};
    for (uint32_t level = 0; level < BERTH_RESET_LEVEL_COUNT; ++level) {
      const int32_t group = chips_[chip].reset_groups[level];
      Chips& reach = reaches_[chip][level];
      for (ChipIndex other = 0; group != BERTH_NO_GROUP && other < size(); ++other) {
        if (chips_[other].reset_groups[level] == group) reach.push_back(other);
      }
      if (reach.size() > domain.size()) domain = reach;
    }
    const bool is_device = domain.size() > 1 && domain == FindTarget(chips_[chip].device).value();
    domain_names_.push_back(is_device ? chips_[chip].device : chips_[domain[0]].id);
    domains_.push_back(std::move(domain));
  }
}

bool Topology::AreLinked(ChipIndex left, ChipIndex right) const {
  const int32_t group = chips_[left].link_group;
  return group != BERTH_NO_GROUP && group == chips_[right].link_group;
}

absl::StatusOr<Chips> Topology::Find(std::span<const std::string> ids) const {
  Chips found;
  for (const std::string& id : ids) {
    const auto entry = by_id_.find(id);
    if (entry == by_id_.end()) return NoSuch("chip", id);
    if (std::ranges::count(found, entry->second) > 0)
      return Invalid("the chip ", id, " is listed twice");
    found.push_back(entry->second);
  }
  return found;
}

absl::StatusOr<Chips> Topology::FindTarget(const std::string& name) const {
  Chips found;
  for (ChipIndex chip = 0; chip < size(); ++chip) {
    // A domain's name is that of a chip or of a device.
    if (chips_[chip].id == name || chips_[chip].device == name) found.push_back(chip);
  }
  if (found.empty()) return NoSuch("chip, reset domain or device", name);
  return found;
}

absl::Status Topology::NoSuch(std::string_view kind, std::string_view name) const {
  const auto append_id = [](std::string* out, const ChipFacts& chip) { *out += chip.id; };
  return Error(absl::StatusCode::kNotFound, "there is no ", kind, " ", Quoted(name),
               ". The chips are ", absl::StrJoin(chips_, ", ", append_id), ".");
}

std::vector<std::string> Topology::Ids(std::span<const ChipIndex> chips) const {
  std::vector<std::string> ids;
  for (const ChipIndex chip : chips) ids.push_back(chips_[chip].id);
  return ids;
}

std::string Topology::Join(std::span<const ChipIndex> chips) const {
  return absl::StrJoin(Ids(chips), ",");
}

}  // namespace berth::control
