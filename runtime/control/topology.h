#ifndef BERTH_RUNTIME_CONTROL_TOPOLOGY_H_
#define BERTH_RUNTIME_CONTROL_TOPOLOGY_H_

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "abi/berth_driver.h"
#include "absl/status/statusor.h"

namespace berth::control {

// A chip's place in the Topology.
using ChipIndex = size_t;
using Chips = std::vector<ChipIndex>;

bool Overlap(std::span<const ChipIndex> left, std::span<const ChipIndex> right);

struct ChipFacts {
  std::string id;      // "sim0-1"
  std::string device;  // "sim0"
  // The driver, its version and the device's model. Chips of one kind compute alike.
  std::string kind;
  uint64_t memory_bytes = 0;
  // Chips with the same number are linked, or are reset together. The numbers are node-wide.
  int32_t link_group = BERTH_NO_GROUP;
  std::array<int32_t, BERTH_RESET_LEVEL_COUNT> reset_groups = {BERTH_NO_GROUP, BERTH_NO_GROUP,
                                                               BERTH_NO_GROUP, BERTH_NO_GROUP};
  bool is_absent = false;  // Only its name is known.
};

// The chips of a node, and how they are connected. It never changes, so any thread may read it.
class Topology {
 public:
  explicit Topology(std::vector<ChipFacts> chips);

  size_t size() const { return chips_.size(); }
  const ChipFacts& operator[](ChipIndex chip) const { return chips_[chip]; }

  // The chips that such a reset takes down. Empty if the chip has no such reset.
  const Chips& Reach(ChipIndex chip, uint32_t level) const { return reaches_[chip][level]; }
  // The chip's reset domain as Berth publishes it: all that the widest of its resets takes down,
  // a restart of its worker included.
  const Chips& Domain(ChipIndex chip) const { return domains_[chip]; }
  // The device's id if the domain is a whole device of several chips, else its first chip's id.
  const std::string& DomainName(ChipIndex chip) const { return domain_names_[chip]; }
  bool AreLinked(ChipIndex left, ChipIndex right) const;

  // Both fail with kNotFound, and list the chips that there are.
  absl::StatusOr<Chips> Find(std::span<const std::string> ids) const;
  // The chips of a device or a reset domain, or else the one chip of that name.
  absl::StatusOr<Chips> FindTarget(const std::string& name) const;

  std::vector<std::string> Ids(std::span<const ChipIndex> chips) const;
  // "sim0-0,sim0-1"
  std::string Join(std::span<const ChipIndex> chips) const;

 private:
  absl::Status NoSuch(std::string_view kind, std::string_view name) const;

  std::vector<ChipFacts> chips_;
  std::map<std::string, ChipIndex> by_id_;
  // These three go by ChipIndex.
  std::vector<std::array<Chips, BERTH_RESET_LEVEL_COUNT>> reaches_;
  std::vector<Chips> domains_;
  std::vector<std::string> domain_names_;
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_TOPOLOGY_H_
