#include <algorithm>

#include "compiler/graph/rewriter.h"
#include "compiler/onnx/passes/arrangement.h"
#include "compiler/onnx/passes/passes.h"
#include "compiler/onnx/passes/patterns.h"

namespace berth::onnx_import {
namespace {

Shape Permuted(const Shape& list, const Shape& permutation) {
  Shape result;
  for (const int64_t axis : permutation) result.push_back(list[axis]);
  return result;
}

Shape Inverse(const Shape& permutation) {
  Shape inverse(permutation.size());
  for (int64_t i = 0; const int64_t axis : permutation) inverse[axis] = i++;
  return inverse;
}

// With ones put first, as broadcasting would.
Shape ShapeIn(const GraphBuilder& builder, Value x, size_t rank) {
  Shape shape = builder.shape(x);
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

// A transpose that merges with the one before it.
Value Permute(GraphBuilder& builder, Value x, const Shape& permutation) {
  const Shape shape = ShapeIn(builder, x, permutation.size());
  const std::optional<Arrangement> merged =
      Arrangement::Of(builder, x).Transposed(shape, permutation);
  if (!merged) return builder.Transpose(builder.Reshape(x, shape), permutation);
  return merged->Build(builder, Permuted(shape, permutation));
}

// How many fewer elements would be moved if `x` were wanted with its axes permuted.
int64_t Saving(const GraphBuilder& builder, Value x, const Shape& permutation) {
  if (builder.IsStatic(x)) return 0;
  const Arrangement before = Arrangement::Of(builder, x);
  const std::optional<Arrangement> after =
      before.Transposed(ShapeIn(builder, x, permutation.size()), permutation);
  if (!after) return -builder.size(x);
  return builder.size(x) * ((before.is_plain() ? 0 : 1) - (after->is_plain() ? 0 : 1));
}

// Changes the attributes for operands whose axis `i` is now axis `places[i]`. False if it cannot.
bool MoveAxes(const GraphBuilder& builder, const Shape& places, Node& node) {
  if (node.op == BERTH_OP_ELEMENTWISE) return true;
  if (node.op == kSlice) {
    for (const char* list : {"starts", "steps"})
      node.attributes[list] = Permuted(node.list(list), Inverse(places));
    return true;
  }
  const int64_t axis = node.integer("axis");
  const Shape shape = builder.shape(node.input(1));
  if (node.op == BERTH_OP_REDUCE) {
    const std::span moved = std::span(places).subspan(axis, node.integer("axes"));
    const auto [first, last] = std::ranges::minmax(moved);
    const Shape stored = Permuted(shape, Inverse(places));
    node.attributes["axis"] = static_cast<double>(first);
    node.attributes["axes"] = static_cast<double>(last - first + 1);
    // Any axis that has come between them must have length 1.
    return SizeOf(std::span(stored).subspan(first, last - first + 1)) ==
           SizeOf(std::span(shape).subspan(axis, moved.size()));
  }
  node.attributes["axis"] = static_cast<double>(places[axis]);
  // A softmax is fastest along the last axis.
  return node.op != BERTH_OP_SOFTMAX || axis != std::ssize(shape) - 1;
}

// Does the node's work before the transpose of one of its inputs, if that moves fewer elements.
Value Sink(Rewriter& builder, const Node& node) {
  const size_t operands =
      node.op == BERTH_OP_ELEMENTWISE || node.op == kJoin ? node.inputs.size() - 1 : 1;
  std::vector<Value> inputs(node.inputs.begin() + 1, node.inputs.end());
  inputs.resize(operands);
  std::erase(inputs, Value{});
  const Value largest = std::ranges::max(inputs, {}, [&](Value input) {
    return ResultOf(builder, input, kTranspose) ? builder.size(input) : 0;
  });
  const std::optional<Node> transpose = ResultOf(builder, largest, kTranspose);
  if (!transpose || builder.rank(largest) != builder.rank(node.result())) return {};
  const Shape places = transpose->list("permutation");
  const Shape back = Inverse(places);
  int64_t saving = 0;
  for (const Value input : inputs) saving += Saving(builder, input, back);
  Node moved = node;
  if (saving <= 0 || !MoveAxes(builder, places, moved)) return {};
  for (size_t i = 0; i < inputs.size(); ++i)
    moved.inputs[i + 1] = Permute(builder, inputs[i], back);
  const Value result = builder.Emit(
      moved, {{builder.type(node.result()), Permuted(builder.shape(node.result()), back)}});
  return result ? Permute(builder, result, places) : Value{};
}

constexpr auto kOpsInAnyOrder =
    std::to_array<uint32_t>({BERTH_OP_ELEMENTWISE, BERTH_OP_REDUCE, BERTH_OP_RESIZE,
                             BERTH_OP_SOFTMAX, BERTH_OP_TAKE, kJoin, kSlice});

}  // namespace

absl::StatusOr<Graph> CancelTransposes(Graph graph) {
  return Rewriter::Run(std::move(graph), [](Rewriter& builder, const Node& node) -> Value {
    if (node.op == kTranspose) return Permute(builder, node.input(1), node.list("permutation"));
    if (node.op == kReshape)
      return Arrangement::Of(builder, node.input(1)).Build(builder, builder.shape(node.result()));
    return std::ranges::count(kOpsInAnyOrder, node.op) > 0 ? Sink(builder, node) : Value{};
  });
}

}  // namespace berth::onnx_import
