#ifndef BERTH_COMPILER_PARTITION_H_
#define BERTH_COMPILER_PARTITION_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/families/transformer.h"
#include "compiler/target.h"

namespace berth {

// Gives each of the target's chips a shard, or says why that cannot be done.
//   tensor    some of the heads, and some of the channels of every feed-forward network and expert
//   expert    likewise, but some of the experts whole
//   pipeline  consecutive layers
// With the first two, the outputs of the shards' sublayers add up to the whole model's.
absl::StatusOr<std::vector<Transformer>> Partition(const Transformer& model, const Target& target);

// Narrows the layer's feed-forward network, or each of its experts, to one of `parts`.
void KeepChannels(uint32_t parts, uint32_t part, TransformerLayer& layer);

}  // namespace berth

#endif  // BERTH_COMPILER_PARTITION_H_
