// Chooses chips for a model. It is a pure function of what it is told.

#ifndef BERTH_RUNTIME_CONTROL_PLACEMENT_H_
#define BERTH_RUNTIME_CONTROL_PLACEMENT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/control/topology.h"

namespace berth::control {

struct PlacementProblem {
  struct Chip {
    uint64_t free_bytes = 0;
    size_t neighbours = 0;    // The replicas in its reset domain.
    std::string unavailable;  // Why it cannot be used: "cordoned". Empty if it can.
  };
  struct Quota {
    std::string virtual_device;
    uint64_t bytes = 0;
    uint64_t free_bytes = 0;
  };

  std::string model;
  size_t chip_count = 1;
  bool needs_links = false;
  std::vector<Chip> chips;  // By ChipIndex.
  // What a logical chip of the model takes on a chip, or why it cannot run there.
  std::function<absl::StatusOr<uint64_t>(size_t logical, ChipIndex chip)> measure;
  // For errors: who holds a chip's memory, or the quota's if there is no chip. Empty if nobody.
  std::function<std::string(std::optional<ChipIndex> chip)> describe_holders;

  Chips pinned;    // If any, exactly these.
  Chips allowed;   // Else some of these,
  Chips previous;  // and these if they still do.
  std::optional<Quota> quota;
};

// Returns a chip for each logical chip. Of the sets that fit, it takes the one that
// shares reset domains with the fewest other models, and then the emptiest. Lack of
// memory or quota is kResourceExhausted, and says who holds it.
absl::StatusOr<Chips> Place(const Topology& topology, const PlacementProblem& problem);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_PLACEMENT_H_
