#include <algorithm>

#include "base/status.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/sublayer_parts.h"

namespace berth {

absl::StatusOr<Graph> SplitIntoStages(Graph graph, uint32_t chips) {
  const auto ends_layer = [](const Node& node) {
    return node.op == kFeedForward || node.op == kExperts;
  };
  const auto layers = static_cast<uint32_t>(std::ranges::count_if(graph.nodes, ends_layer));
  if (chips > layers)
    return Invalid("a model with ", layers, " layers cannot be a pipeline of ", chips, " chips");
  uint32_t stage = 0;
  uint32_t layers_left = layers;
  for (Node& node : graph.nodes) {
    node.place = {.segment = stage, .chip = stage};
    if (!ends_layer(node) || stage + 1 == chips) continue;
    // Shares count from the end: the last stage has the head too, so it is among the smaller.
    if (--layers_left == Share(layers, chips, chips - 1 - stage).first) ++stage;
  }
  return graph;
}

}  // namespace berth
