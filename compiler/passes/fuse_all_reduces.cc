#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "compiler/graph/rewriter.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"

namespace berth {

absl::StatusOr<Graph> FuseAllReduces(Graph graph) {
  const auto fuse = [](Rewriter& builder, const Node& norm) -> Value {
    if (norm.op != BERTH_OP_RMS_NORM && norm.op != BERTH_OP_LAYER_NORM) return {};
    const Value sum = norm.input(BERTH_NORM_X);
    const Node* reduce = builder.Producer(sum);
    if (reduce == nullptr || reduce->op != kAllReduce || !reduce->input(kSublayerResidual))
      return {};
    const Value out = builder.Op(BERTH_OP_ALL_REDUCE_NORM,
                                 {reduce->input(kSublayerX), norm.input(BERTH_NORM_WEIGHT),
                                  norm.input(BERTH_NORM_BIAS), reduce->input(kSublayerResidual)},
                                 {{"epsilon", norm.number("epsilon")},
                                  {"centre", norm.op == BERTH_OP_LAYER_NORM ? 1.0 : 0.0}});
    if (out) builder.Replace(sum, builder.Producer(out)->results[0]);
    return out;
  };
  BERTH_ASSIGN_OR_RETURN(graph, Rewriter::Run(std::move(graph), fuse));
  const auto left = std::ranges::find(graph.nodes, uint32_t{kAllReduce}, &Node::op);
  if (left == graph.nodes.end()) return graph;
  return Unimplemented(Quoted(left->layer),
                       " cannot be split by tensor, since a residual and a norm do not follow it");
}

}  // namespace berth
