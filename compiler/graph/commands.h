// What a node is in terms of the op set, before its operands have places.

#ifndef BERTH_COMPILER_GRAPH_COMMANDS_H_
#define BERTH_COMPILER_GRAPH_COMMANDS_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/graph.h"
#include "kernels/command.h"

namespace berth {

// Where each element of a result is in the input of its node, counted in elements.
struct InputView {
  // Whether a result of this shape is a run of the input's elements, in order.
  bool IsContiguous(const Shape& shape) const;

  Shape strides;
  int64_t offset = 0;
};

// Null unless the node only moves elements of its one input.
std::optional<InputView> ViewOf(const Graph& graph, const Node& node);

struct NodeCommand {
  // Each operand has the kind of space that it will have, and a location that overlaps no other.
  Command command;
  std::vector<Value> values;  // By operand.
};

// One command for most nodes, one for each part of a join, and none for a reshape or a part of a
// transformer. They are not checked. Results that the node lacks are left without a tensor.
std::vector<NodeCommand> CommandsOf(const Graph& graph, const Node& node);

// Whether the node's commands pass CheckCommand(), and it has no attribute that its op lacks.
absl::Status CheckNode(const Graph& graph, const Node& node);

}  // namespace berth

#endif  // BERTH_COMPILER_GRAPH_COMMANDS_H_
