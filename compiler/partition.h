#ifndef BERTH_COMPILER_PARTITION_H_
#define BERTH_COMPILER_PARTITION_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/families/transformer.h"

namespace berth {

// Tensor parallelism: gives each chip a narrower model, with some of the heads and
// some of the feed-forward channels of every layer. The outputs of their attention,
// and of their feed-forward networks, add up to the whole model's.
absl::StatusOr<std::vector<Transformer>> SplitTensors(const Transformer& model, uint32_t chips);

}  // namespace berth

#endif  // BERTH_COMPILER_PARTITION_H_
