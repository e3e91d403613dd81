#include <algorithm>

#include "compiler/graph/rewriter.h"
#include "compiler/passes/decompositions.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support.h"

namespace berth {
namespace {

// A graph of the node alone, in which all that it reads but constants is an input.
absl::StatusOr<Graph> Alone(const Graph& graph, Node node) {
  GraphBuilder builder;
  for (Value& input : node.inputs) {
    const ValueInfo& info = graph[input];
    if (!input) continue;
    input = info.constant != nullptr || info.is_kv ? builder.NewValue(info)
                                                   : builder.Input("", info.type, info.shape);
  }
  std::vector<ValueInfo> results;
  for (const Value result : node.results) results.push_back(graph[result]);
  builder.Output("", builder.Emit(std::move(node), std::move(results)));
  return std::move(builder).Finish();
}

// Decomposes the nodes that `target` lacks and `is_wanted` accepts, and then their parts likewise.
absl::StatusOr<Graph> DecomposeWhere(
    Graph graph, const DriverTarget& target,
    absl::FunctionRef<absl::StatusOr<bool>(const Graph&, const Node&)> is_wanted) {
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    const auto rule = [&](Rewriter& builder, const Node& node) -> Value {
      const absl::Status support = CheckSupport(target, builder.graph(), node);
      if (!absl::IsUnimplemented(support)) return builder.Fail(support);
      const absl::StatusOr<bool> wanted = is_wanted(builder.graph(), node);
      if (!wanted.ok() || !*wanted) return builder.Fail(wanted.status());
      const Value result = EmitDecomposition(builder, node);
      has_changed = has_changed || result;
      return result;
    };
    BERTH_ASSIGN_OR_RETURN(graph, Rewriter::Run(std::move(graph), rule));
  }
  return graph;
}

}  // namespace

absl::StatusOr<Graph> Decompose(Graph graph, const DriverTarget& target, bool has_fallback) {
  const auto pays = [&](const Graph& whole, const Node& node) -> absl::StatusOr<bool> {
    BERTH_ASSIGN_OR_RETURN(Graph trial, Alone(whole, node));
    BERTH_ASSIGN_OR_RETURN(trial, DecomposeWhere(std::move(trial), target,
                                                 [](const Graph&, const Node&) { return true; }));
    BERTH_ASSIGN_OR_RETURN(trial, Lower(std::move(trial)));
    bool has_all = true;
    bool has_product = false;
    for (const Node& part : trial.nodes) {
      const absl::Status support = CheckSupport(target, trial, part);
      if (!absl::IsUnimplemented(support)) BERTH_RETURN_IF_ERROR(support);
      has_all = has_all && support.ok();
      has_product =
          has_product ||
          (support.ok() && (part.op == BERTH_OP_MATMUL || part.op == BERTH_OP_BATCH_MATMUL));
    }
    return has_all || (has_fallback && has_product);
  };
  return DecomposeWhere(std::move(graph), target, pays);
}

}  // namespace berth
