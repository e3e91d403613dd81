#include <algorithm>
#include <array>
#include <utility>

#include "compiler/graph/rewriter.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"

namespace berth {
namespace {

// The ops that end by adding an operand, and its position.
using Residual = std::pair<uint32_t, size_t>;
constexpr std::array kResiduals = {
    Residual{BERTH_OP_EMBED, BERTH_EMBED_ADDEND}, Residual{BERTH_OP_MATMUL, BERTH_MATMUL_RESIDUAL},
    Residual{BERTH_OP_MIX, BERTH_MIX_RESIDUAL},   Residual{kSelfAttention, kSublayerResidual},
    Residual{kFeedForward, kSublayerResidual},    Residual{kExperts, kSublayerResidual}};

Value Fuse(Rewriter& builder, Value sum, Value residual) {
  for (const auto& [op, position] : kResiduals) {
    const Node* producer = builder.SoleProducer(sum, op);
    if (producer == nullptr || producer->input(position) || builder.IsStatic(residual)) continue;
    Node fused = *producer;
    fused.inputs.resize(std::max(fused.inputs.size(), position + 1));
    fused.inputs[position] = residual;
    builder.SetLayer(fused.layer);
    return builder.Reemit(std::move(fused));
  }
  return {};
}

}  // namespace

absl::StatusOr<Graph> FuseResiduals(Graph graph) {
  return Rewriter::Run(std::move(graph), [](Rewriter& builder, const Node& node) -> Value {
    if (!node.applies(BERTH_FUNCTION_ADD)) return {};
    Value earlier = node.input(BERTH_ELEMENTWISE_A);
    Value later = node.input(BERTH_ELEMENTWISE_B);
    if (builder.shape(earlier) != builder.shape(later)) return {};
    // Fusing into the later one keeps the order of the work.
    if (std::greater()(builder.Producer(earlier), builder.Producer(later)))
      std::swap(earlier, later);
    const Value fused = Fuse(builder, later, earlier);
    return fused ? fused : Fuse(builder, earlier, later);
  });
}

}  // namespace berth
