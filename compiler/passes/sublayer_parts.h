// Cuts the sublayers of compiler/graph/sublayers.h into parts whose results add up to the whole.
// Only part 0 keeps the bias of the last projection. The residual is left as it is.

#ifndef BERTH_COMPILER_PASSES_SUBLAYER_PARTS_H_
#define BERTH_COMPILER_PASSES_SUBLAYER_PARTS_H_

#include <cstdint>

#include "compiler/graph/builder.h"

namespace berth {

struct Range {
  Range Times(uint32_t factor) const { return {first * factor, count * factor}; }

  uint32_t first = 0;
  uint32_t count = 0;
};

// One of `parts` nearly equal ranges. The later ones are the larger, since chip 0 has the output
// head as well.
Range Share(uint32_t total, uint32_t parts, uint32_t part);

struct Heads {
  Range queries;
  Range keys;
};

// Those that KeepHeads() gives a part.
Heads HeadsOf(uint32_t heads, uint32_t kv_heads, uint32_t parts, uint32_t part);

// Each of these needs at least as many heads, channels or experts as parts.

// Of a kSelfAttention: whole groups of queries that share their keys, and KV pages to suit.
// With more parts than groups, each group is shared out in turn, and its keys are copied.
Node KeepHeads(GraphBuilder& builder, Node node, uint32_t parts, uint32_t part);
// Of a kFeedForward, or of each expert of a kExperts.
Node KeepChannels(GraphBuilder& builder, Node node, uint32_t parts, uint32_t part);
Node KeepExperts(GraphBuilder& builder, Node node, uint32_t parts, uint32_t part);

}  // namespace berth

#endif  // BERTH_COMPILER_PASSES_SUBLAYER_PARTS_H_
