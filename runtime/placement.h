// Chooses chips for a model. It is a pure function of what it is told.

#ifndef BERTH_RUNTIME_PLACEMENT_H_
#define BERTH_RUNTIME_PLACEMENT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace berth {

struct PlacementProblem {
  struct Holding {
    std::string model;
    uint64_t bytes = 0;
    bool is_secret = false;  // Errors do not name it.
  };
  struct Chip {
    std::string id;
    std::string domain;
    uint64_t memory_bytes = 0;
    std::vector<Holding> holdings;
    std::string unavailable;  // Why it cannot be used: "cordoned". Empty if it can.
  };
  struct Quota {
    std::string virtual_device;
    uint64_t bytes = 0;
    std::vector<Holding> holdings;
  };

  std::string model;
  size_t chip_count = 1;
  // The rest refers to chips by their index in this.
  std::vector<Chip> chips;
  std::function<bool(size_t, size_t)> are_linked;
  // What a logical chip of the model takes on a chip, or why it cannot run there.
  std::function<absl::StatusOr<uint64_t>(size_t logical, size_t chip)> measure;

  std::vector<size_t> pinned;    // If any, exactly these.
  std::vector<size_t> allowed;   // Else some of these,
  std::vector<size_t> previous;  // and these if they still do.
  std::optional<Quota> quota;
};

// Returns a chip for each logical chip. Of the sets that fit, it takes the one that
// shares reset domains with the fewest other models, and then the emptiest. Lack of
// memory or quota is kResourceExhausted, and says who holds it.
absl::StatusOr<std::vector<size_t>> Place(const PlacementProblem& problem);

}  // namespace berth

#endif  // BERTH_RUNTIME_PLACEMENT_H_
