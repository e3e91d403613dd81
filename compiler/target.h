#ifndef BERTH_COMPILER_TARGET_H_
#define BERTH_COMPILER_TARGET_H_

#include <cstdint>
#include <vector>

#include "calbin/decoder.h"

namespace berth {

// In the order of kPartitionNames.
enum class Parallel { kTensor, kPipeline, kExpert };

// What to compile a model for.
struct Target {
  uint32_t weight_type = 0;  // Of the matrices that have no kept_type.
  uint32_t context_length = 0;
  std::vector<DecoderShape> shapes;  // One for each program, smallest first.
  uint32_t chips = 1;
  Parallel parallel = Parallel::kTensor;
  // Into how many parts every program cuts a feed-forward network, so that a helper can take some.
  // The sums are then the same whoever computes them.
  uint32_t ffn_parts = 1;
};

}  // namespace berth

#endif  // BERTH_COMPILER_TARGET_H_
