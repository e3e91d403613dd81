#include <set>

#include "base/status.h"
#include "compiler/graph/commands.h"
#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"

namespace berth {
namespace {

// An exact copy that no later rule removes.
Value Copy(GraphBuilder& builder, Value x) {
  const bool is_narrow = builder.type(x) != BERTH_TYPE_F32 && builder.type(x) != BERTH_TYPE_I32;
  Node node = {is_narrow ? BERTH_OP_CAST : BERTH_OP_COPY, {{}, x}};
  if (!is_narrow) node.attributes["x_strides"] = StridesOf(builder.shape(x));
  return builder.Emit(std::move(node), {{builder.type(x), builder.shape(x)}});
}

// The view of `node` in terms of the input of `inner`, which is the view that `node` reads.
std::optional<InputView> Compose(const Node& node, InputView inner) {
  if (node.op == kTranspose) {
    const Shape strides = std::exchange(inner.strides, {});
    for (const int64_t axis : node.list("permutation")) inner.strides.push_back(strides[axis]);
    return inner;
  }
  if (node.op != kSlice) return std::nullopt;
  for (size_t axis = 0; axis < inner.strides.size(); ++axis) {
    inner.offset += inner.strides[axis] * node.list("starts")[axis];
    inner.strides[axis] *= node.list("steps")[axis];
  }
  return inner;
}

Value LowerView(Rewriter& builder, const Node& node, InputView view) {
  Value x = node.input(1);
  const Shape shape = builder.shape(node.result());
  if (const Node* producer = builder.Producer(x); producer != nullptr && builder.uses(x) == 1) {
    const std::optional<InputView> inner = ViewOf(builder.graph(), *producer);
    if (const std::optional<InputView> both = inner ? Compose(node, *inner) : std::nullopt) {
      x = producer->input(1);
      view = *both;
    }
  }
  if (!view.IsContiguous(shape) || builder.is_constant(x))
    return builder.View(x, shape, view.strides, view.offset);
  if (SizeOf(shape) == builder.size(x)) return builder.Reshape(x, shape);
  return builder.Emit({kReshape, {{}, x}, {{"offset", static_cast<double>(view.offset)}}},
                      {{builder.type(x), shape}});
}

Value Simplify(Rewriter& builder, const Node& node) {
  // A broadcast is left to the chip, since folding it would only make the file larger.
  if (builder.IsStatic(node.input(1)) && node.op != kBroadcast) {
    const Value copy = builder.Reemit(node);
    if (builder.IsStatic(copy)) {
      const std::vector<Value> results = builder.Producer(copy)->results;
      for (size_t i = 0; i + 1 < results.size(); ++i)
        builder.Replace(node.results[i], builder.Fold(results[i]));
      return builder.Fold(copy);
    }
  }
  if (node.op == kReshape && builder.is_constant(node.input(1)))
    return builder.Reshape(node.input(1), builder.shape(node.result()));
  const std::optional<InputView> view = ViewOf(builder.graph(), node);
  return view ? LowerView(builder, node, *view) : Value{};
}

// Some operands must be in a region, and so cannot be constants.
Value CopyConstants(Rewriter& builder, const Node& node) {
  const berth_op_signature* op = berth_find_op(node.op);
  Node changed = node;
  for (size_t i = 0; op != nullptr && i < node.inputs.size(); ++i) {
    const berth_role role = op->operands[i].role;
    if (builder.is_constant(node.inputs[i]) &&
        (role == BERTH_ROLE_VALUES || role == BERTH_ROLE_INDICES))
      changed.inputs[i] = Copy(builder, node.inputs[i]);
  }
  return changed.inputs != node.inputs ? builder.Reemit(std::move(changed)) : Value{};
}

// Each output must be all of a node's result, and no other output.
absl::StatusOr<Graph> CopyOutputs(Graph graph) {
  GraphBuilder builder(std::move(graph));
  if (!builder.graph().nodes.empty()) builder.SetPlace(builder.graph().nodes.back().place);
  std::set<Value> taken;
  for (GraphPort& output : builder.graph().outputs) {
    Value buffer = output.value;
    while (builder.Producer(buffer) != nullptr && builder.Producer(buffer)->op == kReshape)
      buffer = builder.Producer(buffer)->input(1);
    if (builder.Producer(buffer) == nullptr || builder.size(buffer) != builder.size(output.value) ||
        !taken.insert(buffer).second)
      output.value = Copy(builder, output.value);
  }
  return std::move(builder).Finish();
}

}  // namespace

absl::StatusOr<Graph> Lower(Graph graph) {
  BERTH_ASSIGN_OR_RETURN(graph, Rewriter::Run(std::move(graph), Simplify));
  BERTH_ASSIGN_OR_RETURN(graph, Rewriter::Run(std::move(graph), CopyConstants));
  return CopyOutputs(std::move(graph));
}

}  // namespace berth
