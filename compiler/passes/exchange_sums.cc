#include "compiler/graph/rewriter.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"

namespace berth {

absl::StatusOr<Graph> ExchangeSums(Graph graph, uint32_t chips, uint32_t least_rows) {
  return Rewriter::Run(std::move(graph), [&](Rewriter& builder, const Node& node) -> Value {
    const Shape whole = builder.shape(node.result());
    if (node.op != kAllReduce || whole[0] < least_rows || whole[0] % chips != 0) return {};
    const int64_t rows = whole[0] / chips;
    const Shape pieces = {chips, rows, whole[1]};
    const auto exchange = [&](Value x) {
      return builder.Op(BERTH_OP_ALL_TO_ALL, {x},
                        {{"piece", static_cast<double>(node.place.chip)}});
    };
    const Value parts = exchange(builder.Reshape(node.input(kSublayerX), pieces));
    Value sum = node.input(kSublayerResidual);
    if (sum) sum = builder.Narrow(sum, 0, node.place.chip * rows, rows);
    for (uint32_t chip = 0; chip < chips; ++chip) {
      const Value part = builder.Reshape(builder.Narrow(parts, 0, chip, 1), {rows, whole[1]});
      sum = sum ? builder.Add(sum, part) : part;
    }
    return builder.Reshape(exchange(builder.Broadcast(sum, pieces)), whole);
  });
}

}  // namespace berth
