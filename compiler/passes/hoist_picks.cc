#include <algorithm>
#include <array>
#include <map>

#include "compiler/graph/rewriter.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"

namespace berth {
namespace {

// Each row of the result depends only on that row of the inputs that are not constants.
constexpr std::array<uint32_t, 6> kRowwiseOps = {BERTH_OP_RMS_NORM,     BERTH_OP_LAYER_NORM,
                                                 BERTH_OP_MATMUL,       kFeedForward,
                                                 BERTH_OP_GATED_MATMUL, kExperts};

class Hoister {
 public:
  Hoister(Rewriter& builder, const Node& gather, Value last_attention)
      : builder_(builder), gather_(gather), last_attention_(last_attention) {}

  // The picked rows of `value`.
  Value Picked(Value value) {
    if (!value || builder_.is_constant(value)) return value;
    if (const auto known = picked_.find(value); known != picked_.end()) return known->second;
    return picked_[value] = Pick(value);
  }

 private:
  Value Pick(Value value) {
    const Value ids = gather_.input(BERTH_GATHER_IDS);
    const Node* producer = builder_.Producer(value);
    // The last attention needs every row of what comes before it.
    if (producer == nullptr || producer < builder_.Producer(last_attention_) ||
        (value != last_attention_ && std::ranges::count(kRowwiseOps, producer->op) == 0)) {
      builder_.SetLayer(builder_.Producer(last_attention_)->layer);
      return builder_.Op(BERTH_OP_GATHER, {ids, value});
    }
    Node node = *producer;
    if (value == last_attention_) {
      node.inputs[kSublayerResidual] = Picked(node.inputs[kSublayerResidual]);
      node.inputs[kPickedRows] = ids;
      node.inputs[kPickedRowCount] = gather_.input(BERTH_ROW_COUNT);
    } else {
      node.inputs[BERTH_ROW_COUNT] = gather_.input(BERTH_ROW_COUNT);
      for (Value& input : std::span(node.inputs).subspan(1)) input = Picked(input);
    }
    builder_.SetLayer(node.layer);
    return builder_.Emit(std::move(node),
                         {{.shape = {builder_.size(ids), builder_.shape(value)[1]}}});
  }

  Rewriter& builder_;
  const Node& gather_;
  Value last_attention_;
  std::map<Value, Value> picked_;
};

}  // namespace

absl::StatusOr<Graph> HoistPicks(Graph graph) {
  Value last_attention;
  return Rewriter::Run(std::move(graph), [&](Rewriter& builder, const Node& node) -> Value {
    if (node.op == kSelfAttention) last_attention = node.result();
    if (node.op != BERTH_OP_GATHER || !last_attention) return {};
    return Hoister(builder, node, last_attention).Picked(node.input(BERTH_GATHER_X));
  });
}

}  // namespace berth
