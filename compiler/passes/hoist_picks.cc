#include <algorithm>
#include <array>
#include <map>

#include "base/status.h"
#include "compiler/graph/rewriter.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"

namespace berth {
namespace {

// Each row of the result depends only on that row of the inputs that are not constants.
constexpr std::array<uint32_t, 6> kRowwiseOps = {BERTH_OP_RMS_NORM,     BERTH_OP_LAYER_NORM,
                                                 BERTH_OP_MATMUL,       kFeedForward,
                                                 BERTH_OP_GATED_MATMUL, kExperts};

bool IsRowwise(const Graph& graph, const Node& node) {
  if (node.op != BERTH_OP_ELEMENTWISE) return std::ranges::count(kRowwiseOps, node.op) > 0;
  const Shape& shape = graph[node.result()].shape;
  return std::ranges::all_of(node.inputs, [&](Value input) {
    return !input || (graph[input].constant != nullptr ? graph[input].shape.size() < 2
                                                       : graph[input].shape == shape);
  });
}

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
        (value != last_attention_ && !IsRowwise(builder_.graph(), *producer))) {
      builder_.SetLayer(builder_.Producer(last_attention_)->layer);
      return builder_.Op(BERTH_OP_GATHER, {ids, value});
    }
    Node node = *producer;
    if (value == last_attention_) {
      node.inputs[kSublayerResidual] = Picked(node.inputs[kSublayerResidual]);
      node.inputs[kPickedRows] = ids;
      node.inputs[kPickedRowCount] = gather_.input(BERTH_ROW_COUNT);
    } else {
      if (node.op != BERTH_OP_ELEMENTWISE)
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
  const auto hoist = [&](Rewriter& builder, const Node& node) -> Value {
    if (node.op == kSelfAttention) last_attention = node.result();
    if (node.op != BERTH_OP_GATHER || !last_attention) return {};
    return Hoister(builder, node, last_attention).Picked(node.input(BERTH_GATHER_X));
  };
  BERTH_ASSIGN_OR_RETURN(Graph hoisted, Rewriter::Run(graph, hoist));
  // If something that works across rows needs all of an attention's, it would run twice.
  const auto attentions = [](const Graph& one) {
    return std::ranges::count(one.nodes, uint32_t{kSelfAttention}, &Node::op);
  };
  return attentions(hoisted) == attentions(graph) ? std::move(hoisted) : std::move(graph);
}

}  // namespace berth
