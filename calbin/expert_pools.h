// Rewrites a manifest so that its experts need not all be on the chip.
//
// Layers whose experts have the same shapes and types share a pool of slots. Each run of expert ops
// becomes a segment of its own, which gets its slot table from the host and may be run several
// times.

#ifndef BERTH_CALBIN_EXPERT_POOLS_H_
#define BERTH_CALBIN_EXPERT_POOLS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "abi/berth_driver.h"
#include "absl/status/statusor.h"
#include "proto/manifest.pb.h"

namespace berth {

// The section of a pool's parameters, which start empty.
inline constexpr uint32_t kNoSection = UINT32_MAX;

struct ExpertPools {
  struct Pool {
    std::vector<berth_tensor> matrices;  // Of one expert.
    std::vector<uint32_t> parameters;    // For each of those.
    uint64_t slot_bytes = 0;
    uint32_t slots = 0;
  };

  struct Layer {
    size_t pool = 0;
    uint32_t first = 0;                           // Its first expert, among those of all layers.
    std::vector<std::vector<uint32_t>> sections;  // By matrix and expert.

    uint32_t experts() const { return sections[0].size(); }
  };

  // A segment of expert ops. The offsets are in the host's output region.
  struct Stop {
    size_t layer = 0;
    uint64_t choices_offset = 0;
    uint32_t rows = 0;
    uint32_t choices_per_row = 0;
    std::optional<uint64_t> row_count_offset;  // In its input region.
    uint64_t slots_offset = 0;
  };

  // `measure` gives the most that a matrix takes on a chip. The pools then take at most `budget`.
  static absl::StatusOr<ExpertPools> Create(
      manifest::Manifest& manifest, uint64_t budget,
      const std::function<uint64_t(const berth_tensor&)>& measure);

  uint32_t expert_count() const { return layers.back().first + layers.back().experts(); }

  std::vector<Pool> pools;
  std::vector<Layer> layers;
  std::vector<std::map<size_t, Stop>> stops;  // By program and segment.
};

}  // namespace berth

#endif  // BERTH_CALBIN_EXPERT_POOLS_H_
