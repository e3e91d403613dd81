#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "compiler/graph/rewriter.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"

namespace berth {

namespace {

// Returns the collective, or null.
const Node* EmitCollective(GraphBuilder& builder, const Node& reduce, Value weight, Value bias,
                           Attributes attributes) {
  // `reduce` moves as the graph grows.
  const Value part = reduce.input(kSublayerX);
  const Shape shape = builder.shape(reduce.result());
  Value residual = reduce.input(kSublayerResidual);
  if (!residual) residual = builder.Broadcast(builder.Scalar(0), shape);
  return builder.Producer(
      builder.Op(BERTH_OP_ALL_REDUCE_NORM, {part, weight, bias, residual}, std::move(attributes)));
}

Value FuseWithNorm(Rewriter& builder, const Node& norm) {
  if (norm.op != BERTH_OP_RMS_NORM && norm.op != BERTH_OP_LAYER_NORM) return {};
  const Value sum = norm.input(BERTH_NORM_X);
  const Node* reduce = builder.Producer(sum);
  if (reduce == nullptr || reduce->op != kAllReduce) return {};
  const Node* fused =
      EmitCollective(builder, *reduce, norm.input(BERTH_NORM_WEIGHT), norm.input(BERTH_NORM_BIAS),
                     {{"epsilon", norm.number("epsilon")},
                      {"centre", norm.op == BERTH_OP_LAYER_NORM ? 1.0 : 0.0}});
  if (fused == nullptr) return {};
  builder.Replace(sum, fused->results[0]);
  return fused->result();
}

// Where no norm follows, the collective's own is thrown away.
Value KeepSumAlone(Rewriter& builder, const Node& reduce) {
  if (reduce.op != kAllReduce) return {};
  const Node* fused = EmitCollective(
      builder, reduce, builder.Ones(builder.shape(reduce.result()).back()), {}, {{"epsilon", 1.0}});
  return fused != nullptr ? fused->results[0] : Value{};
}

}  // namespace

absl::StatusOr<Graph> FuseAllReduces(Graph graph) {
  BERTH_ASSIGN_OR_RETURN(graph, Rewriter::Run(std::move(graph), FuseWithNorm));
  return Rewriter::Run(std::move(graph), KeepSumAlone);
}

}  // namespace berth
