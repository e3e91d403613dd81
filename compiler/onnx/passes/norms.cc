#include <cmath>

#include "compiler/graph/rewriter.h"
#include "compiler/onnx/passes/passes.h"
#include "compiler/onnx/passes/patterns.h"
#include "kernels/tensor.h"

namespace berth::onnx_import {
namespace {

// What `value` is the mean of, along the last axis.
Value MeanOf(const GraphBuilder& builder, Value value) {
  const std::optional<Node> mean = ResultOf(builder, value, BERTH_OP_REDUCE);
  const bool matches = mean && mean->integer("reduction") == BERTH_REDUCTION_MEAN &&
                       mean->integer("axis") == builder.rank(value) - 1;
  return matches ? mean->input(1) : Value{};
}

// The norm that equals `x / root`, if `root` is `sqrt(mean(x * x) + epsilon)`.
Value NormOf(GraphBuilder& builder, Value x, Value root) {
  const std::optional<Node> sqrt = AppliedBy(builder, root, BERTH_FUNCTION_SQRT);
  const std::optional<Shifted> sum = sqrt ? ShiftOf(builder, sqrt->input(1)) : std::nullopt;
  if (!sum || !std::isfinite(sum->shift) || sum->shift <= 0) return {};
  const std::optional<Node> square =
      AppliedBy(builder, MeanOf(builder, sum->base), BERTH_FUNCTION_MULTIPLY);
  if (!square || square->input(1) != x || square->input(2) != x) return {};
  const int64_t width = builder.shape(x).back();
  if (std::max(width, builder.size(x) / width) > kMaxDimension) return {};

  const std::optional<Node> difference = AppliedBy(builder, x, BERTH_FUNCTION_SUBTRACT);
  const bool is_centred =
      difference && MeanOf(builder, difference->input(2)) == difference->input(1);
  return builder.Op(
      is_centred ? BERTH_OP_LAYER_NORM : BERTH_OP_RMS_NORM,
      {is_centred ? difference->input(1) : x, builder.Broadcast(builder.Scalar(1), {width})},
      {{"epsilon", sum->shift}});
}

}  // namespace

absl::StatusOr<Graph> RecognizeNorms(Graph graph) {
  return Rewriter::Run(std::move(graph), [](Rewriter& builder, const Node& node) -> Value {
    Value norm;
    if (node.applies(BERTH_FUNCTION_DIVIDE)) norm = NormOf(builder, node.input(1), node.input(2));
    for (size_t i = 1; node.applies(BERTH_FUNCTION_MULTIPLY) && !norm && i <= 2; ++i) {
      const std::optional<Node> inverse = AppliedBy(builder, node.input(i), BERTH_FUNCTION_DIVIDE);
      if (inverse && ScalarOf(builder, inverse->input(1)) == 1)
        norm = NormOf(builder, node.input(3 - i), inverse->input(2));
    }
    return norm ? builder.Reshape(norm, builder.shape(node.result())) : Value{};
  });
}

}  // namespace berth::onnx_import
