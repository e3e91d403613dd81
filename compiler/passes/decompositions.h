// Fused ops in terms of simpler ones, for a driver that lacks them.

#ifndef BERTH_COMPILER_PASSES_DECOMPOSITIONS_H_
#define BERTH_COMPILER_PASSES_DECOMPOSITIONS_H_

#include "compiler/graph/builder.h"

namespace berth {

// Takes the node one step towards the general ops, and returns what stands for its result. The new
// nodes may have decompositions of their own. Absent if there is none: the ops of KV pages, of
// experts and of collectives have none, nor has a plain product with quantized weights.
Value EmitDecomposition(GraphBuilder& builder, const Node& node);

}  // namespace berth

#endif  // BERTH_COMPILER_PASSES_DECOMPOSITIONS_H_
