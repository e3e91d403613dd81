// The operands of the graph's ops for parts of a transformer. Each takes and gives rows of the
// model's width, and is a sum over its heads, channels or experts, so it can be cut into parts
// whose results add up. Every weight is a constant of one slice, or for experts of one slice each.

#ifndef BERTH_COMPILER_GRAPH_SUBLAYERS_H_
#define BERTH_COMPILER_GRAPH_SUBLAYERS_H_

#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "compiler/graph/builder.h"

namespace berth {

// The layer of a decoder's output head.
inline constexpr std::string_view kHeadLayer = "lm_head";

// The first two of all four ops. The result of kAllReduce is the sum of x over all chips. Any
// residual is added to a result last.
enum SublayerOperand : size_t { kSublayerX = 1, kSublayerResidual };

// kSelfAttention, from the projections of x to that of the result. Its attributes are `heads`,
// `kv_heads`, `scale`, the `epsilon` of the heads' norms and any `window`. With `is_gated`, each
// query is followed by as many gates, whose sigmoids multiply its result. A bias follows its
// weight. Without a value weight, the keys are the values too. Without either, the pages are
// another layer's.
enum AttentionOperand : size_t {
  kQueryWeight = kSublayerResidual + 1,
  kKeyWeight = kQueryWeight + 2,
  kValueWeight = kKeyWeight + 2,
  kOutputWeight = kValueWeight + 2,
  // An encoder's: which keys count, [lanes, tokens], and what is added to the scores of each head.
  kKeyMask = kOutputWeight + 2,
  kScoreBias,
  // A decoder's, as `store_kv` takes them. The table has a row of `rotation` for each position,
  // which may cover only the start of a head.
  kKvPages,
  kKvPositions,
  kKvPageTable,
  kQueryNorm,
  kKeyNorm,
  kValueNorm,
  kRotationTable,
  kSinks,
  // If set, the result and the residual have only these rows, of which so many are live.
  kPickedRows,
  kPickedRowCount,
  kAttentionOperands
};

// kFeedForward has an `activation`, and may lack the gate. A bias follows its weight.
// With a `limit`, the gate is kept below that and the up projection within it, and their product is
// `gate * sigmoid(slope * gate) * (up + up_offset)`.
//
// kExperts has the same weights, each [experts, outputs, inputs]. With a limit it may have biases,
// each [experts, outputs]. Its experts are numbered from `first`. It has either a router, with
// `chosen` and `renormalize`, or else choices and gates as `route` gives them.
enum FeedForwardOperand : size_t {
  kGateWeight = kSublayerResidual + 1,
  kUpWeight = kGateWeight + 2,
  kDownWeight = kUpWeight + 2,
  kRouter = kDownWeight + 2,
  kChoices,
  kChoiceGates,
  kFeedForwardOperands
};

// Empty if the value is absent.
inline std::vector<Slice> SlicesOf(const GraphBuilder& builder, Value weight) {
  return weight ? builder.graph()[weight].constant->slices : std::vector<Slice>();
}

// One matrix for each expert.
inline Value Stacked(GraphBuilder& builder, std::vector<Slice> matrices, uint32_t stored_type = 0) {
  const Slice first = matrices[0];
  const int64_t count = std::ssize(matrices);
  return builder.Lazy(BERTH_TYPE_F32, {count, first.rows, first.columns},
                      {.name = absl::StrCat(NameOf(first), " and ", count - 1, " more"),
                       .slices = std::move(matrices),
                       .stored_type = stored_type != 0 ? stored_type : first.kept_type});
}

}  // namespace berth

#endif  // BERTH_COMPILER_GRAPH_SUBLAYERS_H_
