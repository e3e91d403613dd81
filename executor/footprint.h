#ifndef BERTH_EXECUTOR_FOOTPRINT_H_
#define BERTH_EXECUTOR_FOOTPRINT_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "executor/chip.h"

namespace berth {

// What one logical chip of a calbin takes on a real chip, as its driver measures it.
struct Footprint {
  // Fails, naming it, if the chip lacks an op or a type. Allocates nothing.
  // `kv_pages` are those of state group 0, with the golden's. It may take fewer slots than
  // `most_slots`.
  static absl::StatusOr<Footprint> Measure(const Calbin& calbin, int logical_chip, const Chip& chip,
                                           uint32_t kv_pages, uint32_t most_slots);

  uint64_t total_bytes() const;

  uint32_t slots = 1;
  // Every size is a multiple of the chip's alignment.
  std::vector<uint64_t> parameter_bytes;  // By id.
  std::vector<uint64_t> kv_bytes;         // By id, for all pages.
  uint64_t workspace_bytes = 0;
  uint64_t input_bytes = 0;  // These two are for each slot.
  uint64_t output_bytes = 0;
  uint64_t code_bytes = 0;
};

// One chip's part of one segment, as a driver takes it.
absl::StatusOr<ProgramImage> ImageOf(const Calbin& calbin, const manifest::Program& program,
                                     const manifest::Segment& segment, int logical_chip);

}  // namespace berth

#endif  // BERTH_EXECUTOR_FOOTPRINT_H_
