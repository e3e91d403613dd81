// What passes are written with.

#ifndef BERTH_COMPILER_GRAPH_REWRITER_H_
#define BERTH_COMPILER_GRAPH_REWRITER_H_

#include <cstdint>
#include <map>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "compiler/graph/builder.h"

namespace berth {

// Builds a graph again, node by node.
class Rewriter : public GraphBuilder {
 public:
  // Is shown each node in order, with its inputs already replaced, and with the builder set to its
  // layer, place and row count. It returns a value of the same type and shape to take the place of
  // the node's last result, or an absent one to keep the node. Whatever it adds and does not use is
  // dropped at the end.
  using Rule = absl::FunctionRef<Value(Rewriter& builder, const Node& node)>;

  static absl::StatusOr<Graph> Run(Graph graph, Rule rule);

  // How many operands and outputs read the value, counting the nodes that are still to come. It may
  // count readers that have since been replaced, but never too few.
  int32_t uses(Value value) const;
  // The node that gives `value`, if that is this op and has no other reader. Else null.
  const Node* SoleProducer(Value value, uint32_t op) const;

  // For a rule that replaces a node with several results: says what stands for an earlier one.
  void Replace(Value result, Value replacement);

 private:
  explicit Rewriter(Graph graph) : GraphBuilder(std::move(graph)) {}

  Value Replaced(Value value) const;

  std::map<Value, Value> replacements_;
  std::map<Value, int32_t> later_readers_;  // From the current node on.
};

}  // namespace berth

#endif  // BERTH_COMPILER_GRAPH_REWRITER_H_
