#include <algorithm>

#include "base/status.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/sublayer_parts.h"

namespace berth {
namespace {

absl::Status CheckSplit(const Graph& graph, uint32_t chips, bool by_expert) {
  if (by_expert && std::ranges::count(graph.nodes, uint32_t{kExperts}, &Node::op) == 0)
    return Invalid("a model without experts cannot be split by expert");
  const auto check = [&](int64_t count, std::string_view what) {
    return count >= chips ? absl::OkStatus()
                          : Invalid("a model with ", count, " ", what, " cannot be split over ",
                                    chips, " chips");
  };
  for (const Node& node : graph.nodes) {
    if (node.op == kSelfAttention) {
      BERTH_RETURN_IF_ERROR(check(node.integer("heads"), "attention heads"));
    } else if (node.op == kExperts && by_expert) {
      BERTH_RETURN_IF_ERROR(check(graph[node.input(kDownWeight)].shape[0], "experts"));
    } else if (node.op == kExperts || node.op == kFeedForward) {
      BERTH_RETURN_IF_ERROR(
          check(graph[node.input(kDownWeight)].shape.back(), "feed-forward channels"));
    }
  }
  return absl::OkStatus();
}

// Emits this chip's part of a sublayer, and the all-reduce.
Value EmitPart(GraphBuilder& builder, Node node, uint32_t chips, uint32_t chip, bool by_expert,
               std::map<Value, Value>& copies) {
  const Value residual = std::exchange(node.inputs[kSublayerResidual], {});
  const Value picks = node.op == kSelfAttention ? node.input(kPickedRowCount) : Value{};
  builder.SetRowCount(picks ? picks : node.input(BERTH_ROW_COUNT));
  const auto keep = node.op == kSelfAttention          ? KeepHeads
                    : node.op == kExperts && by_expert ? KeepExperts
                                                       : KeepChannels;
  Node own = keep(builder, node, chips, chip);
  // A later layer may read the same pages.
  if (node.op == kSelfAttention && node.input(kKvPages))
    copies[node.input(kKvPages)] = own.input(kKvPages);
  const Value part = builder.Reemit(std::move(own));
  return builder.Emit(kAllReduce, {part, residual}, {}, builder.shape(part));
}

}  // namespace

absl::StatusOr<Graph> Shard(Graph graph, uint32_t chips, bool by_expert) {
  BERTH_RETURN_IF_ERROR(CheckSplit(graph, chips, by_expert));
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  GraphBuilder builder(std::move(graph));
  for (uint32_t chip = 0; chip < chips; ++chip) {
    std::map<Value, Value> copies;
    builder.SetPlace({.chip = chip});
    for (const Node& original : nodes) {
      Node node = original;
      for (Value& input : node.inputs) {
        if (const auto copy = copies.find(input); copy != copies.end()) input = copy->second;
      }
      builder.SetLayer(node.layer);
      const Value result = node.op >= kSelfAttention
                               ? EmitPart(builder, std::move(node), chips, chip, by_expert, copies)
                               : builder.Reemit(std::move(node));
      BERTH_RETURN_IF_ERROR(builder.status());
      for (size_t i = 0; i < original.results.size(); ++i)
        copies[original.results[i]] = builder.Producer(result)->results[i];
      // Every chip must take part in every all-reduce, and in the norm that is fused with it.
      if (original.op >= kSelfAttention || original.op == BERTH_OP_RMS_NORM ||
          original.op == BERTH_OP_LAYER_NORM)
        builder.graph().kept.push_back(result);
    }
    if (chip > 0) continue;
    for (GraphPort& output : builder.graph().outputs) output.value = copies.at(output.value);
  }
  return std::move(builder).Finish();
}

}  // namespace berth
