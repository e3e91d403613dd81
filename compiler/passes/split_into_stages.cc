#include <algorithm>
#include <set>

#include "base/status.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/sublayer_parts.h"

namespace berth {

namespace {

// The nodes after which a stage may end: the last feed-forward network before the next layer's
// state is used, unless a later layer reads the pages of an earlier one.
std::set<const Node*> LayerEnds(const Graph& graph) {
  std::map<Value, const Node*> last_users;
  for (const Node& node : graph.nodes) {
    for (const Value input : node.inputs) {
      if (graph[input].is_kv) last_users[input] = &node;
    }
  }
  std::set<const Node*> ends;
  const Node* network = nullptr;
  const Node* shared_until = graph.nodes.data();
  for (const Node& node : graph.nodes) {
    if ((node.op == kFeedForward || node.op == kExperts) && &node > shared_until) network = &node;
    for (const Value input : node.inputs) {
      if (!graph[input].is_kv) continue;
      if (network != nullptr) ends.insert(std::exchange(network, nullptr));
      shared_until = std::max(shared_until, last_users[input]);
    }
  }
  if (network != nullptr) ends.insert(network);
  return ends;
}

}  // namespace

absl::StatusOr<Graph> SplitIntoStages(Graph graph, uint32_t chips) {
  const std::set<const Node*> ends = LayerEnds(graph);
  const auto layers = static_cast<uint32_t>(ends.size());
  if (chips > layers)
    return Invalid("a model with ", layers, " layers cannot be a pipeline of ", chips, " chips");
  uint32_t stage = 0;
  uint32_t layers_left = layers;
  for (Node& node : graph.nodes) {
    node.place = {.segment = stage, .chip = stage};
    if (!ends.contains(&node) || stage + 1 == chips) continue;
    // Shares count from the end: the last stage has the head too, so it is among the smaller.
    if (--layers_left == Share(layers, chips, chips - 1 - stage).first) ++stage;
  }
  return graph;
}

}  // namespace berth
