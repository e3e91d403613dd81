// The passes that importers share, in the order that they run. Each takes a graph and gives one
// with the same ports and the same results.

#ifndef BERTH_COMPILER_PASSES_PASSES_H_
#define BERTH_COMPILER_PASSES_PASSES_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/graph/graph.h"
#include "compiler/options.h"

namespace berth {

// Moves an addition into the node that gives one of its operands, if that op has a residual.
absl::StatusOr<Graph> FuseResiduals(Graph graph);

// ---- For transformers ----

// A decoder gathers the rows that it wants logits for at its very end. This moves the gather up
// into the last attention, since from there on no row depends on another.
absl::StatusOr<Graph> HoistPicks(Graph graph);

// Gives each chip a copy of the graph, with some of the heads of every attention and some of the
// channels of every feed-forward network and expert. With `by_expert`, it gets some experts whole
// instead. An all-reduce adds up the chips' parts. The outputs are chip 0's.
absl::StatusOr<Graph> Shard(Graph graph, uint32_t chips, bool by_expert);

// Gives each chip consecutive layers, and a segment to itself.
absl::StatusOr<Graph> SplitIntoStages(Graph graph, uint32_t chips);

// Turns all-reduces of at least `least_rows` into two all-to-alls: each chip sums a share of the
// rows, and then gathers the others' sums. The bits are the same, and fewer cross the links.
absl::StatusOr<Graph> ExchangeSums(Graph graph, uint32_t chips, uint32_t least_rows);

// Joins each all-reduce with the norm that follows it, which is the collective that drivers have.
absl::StatusOr<Graph> FuseAllReduces(Graph graph);

// Turns each attention into projections and the attention ops. Projections of one type become one
// matmul.
absl::StatusOr<Graph> ExpandAttention(Graph graph);

// Ulysses sequence parallelism. Every chip has all weights, and the KV pages of some heads. With
// `splits_rows`, the graph is that of one chip's share of a prompt's rows, and the result's ports
// take `chips` times as many. An all-to-all then gives each chip its heads of all rows, and another
// gives the rows back. Otherwise every chip computes all rows, and one all-to-all gathers the
// heads.
absl::StatusOr<Graph> SplitSequence(Graph graph, uint32_t chips, bool splits_rows);

// Makes a prefill graph in which chip 1, a helper, computes the last `share` of the `parts` of each
// feed-forward network. The rows are cut into two halves, which take turns: while the helper has
// its parts of one half, chip 0 does its own of that half and then the other half's next attention.
absl::StatusOr<Graph> ShareWithHelper(Graph graph, uint32_t parts, uint32_t share);

// Turns feed-forward networks and mixtures of experts into ops. A dense network is cut into `parts`
// by channel, so that the sums are the same whether or not a helper takes some.
absl::StatusOr<Graph> ExpandFeedForward(Graph graph, uint32_t parts);

// ---- For every model ----

// Chooses the type of each matrix that has none of its own, and of the KV pages.
absl::StatusOr<Graph> Quantize(Graph graph, uint32_t weight_type);

// Makes the pages of keys and values q8. Other state keeps its type. Fails if there are none.
absl::StatusOr<Graph> QuantizeKv(Graph graph);

// Replaces the ops that `target` lacks with general ones, if it has all of those. With
// `has_fallback`, it is enough that it has the one that multiplies matrices.
absl::StatusOr<Graph> Decompose(Graph graph, const DriverTarget& target, bool has_fallback);

// Leaves only what the emitter takes. It folds constants, merges transposes, slices and broadcasts
// into one copy or none, and copies whatever cannot be used where it is.
absl::StatusOr<Graph> Lower(Graph graph);

// Moves the nodes that `target` lacks to chip 1, with a new segment at each change of chip. If
// there is no `fallback`, or that lacks them too, it fails and names them all.
absl::StatusOr<Graph> FallBack(Graph graph, const DriverTarget& target,
                               const DriverTarget* fallback);

}  // namespace berth

#endif  // BERTH_COMPILER_PASSES_PASSES_H_
