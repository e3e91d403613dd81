#include "compiler/graph/rewriter.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/sublayer_parts.h"

namespace berth {
namespace {

Attributes ActivationOf(const Node& node) { return {{"activation", node.number("activation")}}; }

Value ExpandDense(GraphBuilder& builder, const Node& node, Value residual) {
  const Value x = node.input(kSublayerX);
  Value expanded;
  if (const Value gate = node.input(kGateWeight)) {
    // The op takes its two matrices in one type.
    const uint32_t type = builder.graph()[gate].constant->stored_type;
    expanded = builder.Op(
        BERTH_OP_GATED_MATMUL,
        {x, gate, node.input(kGateWeight + 1),
         builder.Stored(SlicesOf(builder, node.input(kUpWeight)), type), node.input(kUpWeight + 1)},
        ActivationOf(node));
  } else {
    expanded = builder.Op(BERTH_OP_MATMUL, {x, node.input(kUpWeight), node.input(kUpWeight + 1)},
                          ActivationOf(node));
  }
  return builder.Op(BERTH_OP_MATMUL,
                    {expanded, node.input(kDownWeight), node.input(kDownWeight + 1), residual});
}

Value ExpandExperts(GraphBuilder& builder, const Node& node) {
  const Value x = node.input(kSublayerX);
  ShapeLetters chosen;
  chosen.Bind("c", node.integer("chosen"));
  const Value gates = builder.Op(
      BERTH_OP_ROUTE, {builder.Op(BERTH_OP_MATMUL, {x, node.input(kRouter)})},
      {{"renormalize", node.number("renormalize")}, {"first", node.number("first")}}, chosen);
  if (!gates) return {};
  const Value choices = builder.Producer(gates)->results[0];
  const Value expanded = builder.Op(
      BERTH_OP_EXPERT_GATED_MATMUL,
      {x, choices, {}, node.input(kGateWeight), node.input(kUpWeight)}, ActivationOf(node));
  const Value results =
      builder.Op(BERTH_OP_EXPERT_MATMUL, {expanded, choices, {}, node.input(kDownWeight)});
  return builder.Op(BERTH_OP_MIX, {results, gates, node.input(kSublayerResidual)});
}

}  // namespace

absl::StatusOr<Graph> ExpandFeedForward(Graph graph, uint32_t parts) {
  return Rewriter::Run(std::move(graph), [&](Rewriter& builder, const Node& node) -> Value {
    if (node.op == kExperts) return ExpandExperts(builder, node);
    if (node.op != kFeedForward) return {};
    Value sum = node.input(kSublayerResidual);
    // ShareWithHelper() has already cut some.
    const uint32_t own_parts = node.number("is_part") != 0 ? 1 : parts;
    for (uint32_t part = 0; part < own_parts; ++part)
      sum = ExpandDense(builder, KeepChannels(builder, node, own_parts, part), sum);
    return sum;
  });
}

}  // namespace berth
