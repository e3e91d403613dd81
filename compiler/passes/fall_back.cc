#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "base/utf8.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support.h"

namespace berth {
namespace {

Value PagesOf(const Graph& graph, const Node& node) {
  const auto pages =
      std::ranges::find_if(node.inputs, [&](Value input) { return graph[input].is_kv; });
  return pages != node.inputs.end() ? *pages : Value{};
}

// The layers that have each reason.
absl::Status Refuse(const std::map<std::string, std::vector<std::string>>& reasons,
                    bool has_fallback) {
  std::vector<std::string> lines;
  for (const auto& [reason, layers] : reasons) {
    lines.push_back(
        absl::StrCat("\n  ", reason, ", in ", Quoted(layers[0]),
                     layers.size() > 1 ? absl::StrCat(" and ", layers.size() - 1, " more") : ""));
  }
  return Unimplemented(
      has_fallback ? "neither --target nor --fallback can run some of the model:"
                   : "--target cannot run all of the model, even in simpler ops:",
      absl::StrJoin(lines, ""),
      has_fallback ? "" : "\nGive --fallback with a driver for those, or try --weights f32.");
}

}  // namespace

absl::StatusOr<Graph> FallBack(Graph graph, const DriverTarget& target,
                               const DriverTarget* fallback) {
  std::vector<absl::Status> support;
  // All that use one layer's KV pages must be on one chip.
  std::set<Value> moved_pages;
  for (const Node& node : graph.nodes) {
    const absl::Status& status = support.emplace_back(CheckSupport(target, graph, node));
    if (!absl::IsUnimplemented(status)) BERTH_RETURN_IF_ERROR(status);
    if (!status.ok() && PagesOf(graph, node)) moved_pages.insert(PagesOf(graph, node));
  }
  std::map<std::string, std::vector<std::string>> reasons;
  Place place;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    absl::Status status = support[i];
    if (fallback != nullptr) {
      const bool moves = !status.ok() || moved_pages.contains(PagesOf(graph, node));
      if (moves) status = CheckSupport(*fallback, graph, node);
      // A reshape is no command, and so starts no segment.
      if (node.op != kReshape && moves != (place.chip == 1))
        place = {.segment = place.segment + 1, .chip = moves ? 1U : 0U};
      node.place = place;
    }
    if (!absl::IsUnimplemented(status)) BERTH_RETURN_IF_ERROR(status);
    if (!status.ok()) reasons[std::string(status.message())].push_back(node.layer);
  }
  if (!reasons.empty()) return Refuse(reasons, fallback != nullptr);
  return graph;
}

}  // namespace berth
