#include "compiler/graph/rewriter.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/sublayer_parts.h"

namespace berth {
namespace {

Attributes ActivationOf(const Node& node) { return {{"activation", node.number("activation")}}; }

Value ClampedProduct(GraphBuilder& builder, const Node& node, Value gate, Value up) {
  const double limit = node.number("limit");
  gate =
      builder.ApplyWith(BERTH_FUNCTION_CLIP, gate, -std::numeric_limits<double>::infinity(), limit);
  up = builder.ApplyWith(BERTH_FUNCTION_CLIP, up, -limit, limit);
  if (node.number("up_offset") != 0) up = builder.Add(up, builder.Scalar(node.number("up_offset")));
  const double slope = node.number("slope");
  const Value activated = builder.Apply(BERTH_FUNCTION_SILU, builder.Times(gate, slope));
  return builder.Times(builder.Multiply(activated, up), 1 / slope);
}

Value ExpandDense(GraphBuilder& builder, const Node& node, Value residual) {
  const Value x = node.input(kSublayerX);
  Value expanded;
  if (node.number("limit") > 0) {
    const auto project = [&](size_t weight) {
      return builder.Op(BERTH_OP_MATMUL, {x, node.input(weight), node.input(weight + 1)});
    };
    const Value gate = project(kGateWeight);
    expanded = ClampedProduct(builder, node, gate, project(kUpWeight));
  } else if (const Value gate = node.input(kGateWeight)) {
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

// The results of each choice, from experts that have a limit.
Value RunClampedExperts(GraphBuilder& builder, const Node& node, Value choices) {
  const Shape pairs = builder.shape(choices);
  const int64_t width = builder.shape(node.input(kSublayerX))[1];
  const Value x = builder.Broadcast(builder.Reshape(node.input(kSublayerX), {pairs[0], 1, width}),
                                    {pairs[0], pairs[1], width});
  const Value ids = builder.Cast(choices, BERTH_TYPE_I32);
  const auto multiply = [&](Value input, size_t weight) {
    return builder.Op(BERTH_OP_EXPERT_MATMUL, {input, choices, {}, node.input(weight)});
  };
  // `embed`, since it gives zeros for another chip's expert. Its rows are pairs, and are not
  // counted.
  const auto add_bias = [&](Value sums, size_t weight) {
    if (!node.input(weight + 1)) return sums;
    const Value table = builder.Stored(SlicesOf(builder, node.input(weight + 1)), BERTH_TYPE_F32);
    return builder.Emit({BERTH_OP_EMBED, {{}, ids, table, sums}}, {{.shape = builder.shape(sums)}});
  };
  // These two are neighbours, so that an expert budget fetches their matrices together.
  Value gate = multiply(x, kGateWeight);
  const Value up = multiply(x, kUpWeight);
  gate = add_bias(gate, kGateWeight);
  const Value hidden = ClampedProduct(builder, node, gate, add_bias(up, kUpWeight));
  return add_bias(multiply(hidden, kDownWeight), kDownWeight);
}

Value ExpandExperts(GraphBuilder& builder, const Node& node) {
  const Value x = node.input(kSublayerX);
  Value choices = node.input(kChoices);
  Value gates = node.input(kChoiceGates);
  if (node.input(kRouter)) {
    ShapeLetters chosen;
    chosen.Bind("c", node.integer("chosen"));
    gates = builder.Op(
        BERTH_OP_ROUTE, {builder.Op(BERTH_OP_MATMUL, {x, node.input(kRouter)})},
        {{"renormalize", node.number("renormalize")}, {"first", node.number("first")}}, chosen);
    if (!gates) return {};
    choices = builder.Producer(gates)->results[0];
  } else if (node.number("first") > 0) {
    choices = builder.Subtract(choices, builder.Scalar(node.number("first")));
  }
  if (!choices) return {};
  Value results;
  if (node.number("limit") > 0) {
    results = RunClampedExperts(builder, node, choices);
  } else {
    const Value expanded = builder.Op(
        BERTH_OP_EXPERT_GATED_MATMUL,
        {x, choices, {}, node.input(kGateWeight), node.input(kUpWeight)}, ActivationOf(node));
    results = builder.Op(BERTH_OP_EXPERT_MATMUL, {expanded, choices, {}, node.input(kDownWeight)});
  }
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
