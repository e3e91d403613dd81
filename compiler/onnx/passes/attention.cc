#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "compiler/graph/rewriter.h"
#include "compiler/onnx/passes/passes.h"
#include "compiler/onnx/passes/patterns.h"

namespace berth::onnx_import {
namespace {

// `value` as it would be without the numbers that it was multiplied by, which go into `scale`.
// NOLINTNEXTLINE(misc-no-recursion): `steps` bounds it.
Value Unscaled(GraphBuilder& builder, Value value, double& scale, int steps = 6) {
  if (steps == 0 || builder.Producer(value) == nullptr) return value;
  Node node = *builder.Producer(value);
  if (node.op == kReshape || node.op == kTranspose) {
    const Value input = Unscaled(builder, node.input(1), scale, steps - 1);
    return std::exchange(node.inputs[1], input) == input ? value : builder.Reemit(node);
  }
  const Product product = ProductOf(builder, value);
  if (product.factors.size() != 1 || product.factors[0] == value) return value;
  scale *= product.coefficient;
  return builder.Reshape(Unscaled(builder, product.factors[0], scale, steps - 1),
                         builder.shape(value));
}

// Looks through `isnan(x) ? 0 : x`, which PyTorch adds for queries that see no key.
Value WithoutNanGuard(const GraphBuilder& builder, Value value) {
  const std::optional<Node> select = AppliedBy(builder, value, BERTH_FUNCTION_SELECT);
  if (!select || ScalarOf(builder, select->input(2)) != 0) return value;
  const std::optional<Node> negation = AppliedBy(builder, select->input(1), BERTH_FUNCTION_BIT_XOR);
  if (!negation || !builder.is_constant(negation->input(2)) ||
      builder.graph()[negation->input(2)].constant->read().value_or("") !=
          std::string("\1\0\0\0", 4))
    return value;
  const std::optional<Node> equal = AppliedBy(builder, negation->input(1), BERTH_FUNCTION_EQUAL);
  const Value x = select->input(3);
  return equal && equal->input(1) == x && equal->input(2) == x ? x : value;
}

// scale * product + bias
struct Scores {
  Node product;
  double scale = 1;
  Value bias;
};

std::optional<Scores> ScaledProductOf(GraphBuilder& builder, Value value) {
  double scale = 1;
  const std::optional<Node> product = ResultOf(
      builder, BeforeReshape(builder, Unscaled(builder, value, scale)), BERTH_OP_BATCH_MATMUL);
  if (!product || product->integer("transposed") != 0) return std::nullopt;
  return Scores{*product, scale};
}

bool IsAllZeros(GraphBuilder& builder, Value value) {
  if (!builder.IsStatic(value)) return false;
  const absl::StatusOr<std::string> bytes = builder.Evaluate(value);
  return bytes.ok() &&
         std::ranges::all_of(ViewAs<float>(AsBytes(*bytes)), [](float x) { return x == 0; });
}

std::optional<Scores> ScoresOf(GraphBuilder& builder, Value value) {
  const std::optional<Node> sum = AppliedBy(builder, value, BERTH_FUNCTION_ADD);
  if (!sum) return ScaledProductOf(builder, value);
  for (size_t i = 1; i <= 2; ++i) {
    std::optional<Scores> scores = ScaledProductOf(builder, sum->input(i));
    if (!scores) continue;
    if (!IsAllZeros(builder, sum->input(3 - i))) scores->bias = sum->input(3 - i);
    return scores;
  }
  return std::nullopt;
}

Value Recognize(Rewriter& builder, const Node& node) {
  if (node.op != BERTH_OP_BATCH_MATMUL || node.integer("transposed") != 0) return {};
  const Value weights = WithoutNanGuard(builder, BeforeReshape(builder, node.input(1)));
  const std::optional<Node> softmax = ResultOf(builder, weights, BERTH_OP_SOFTMAX);
  Shape shape = builder.shape(weights);
  if (!softmax || softmax->integer("log") != 0 ||
      softmax->integer("axis") != std::ssize(shape) - 1 || shape.size() < 2 || shape.size() > 4)
    return {};
  const std::optional<Scores> scores = ScoresOf(builder, softmax->input(1));
  if (!scores) return {};

  // A softmax of three dimensions has a single head.
  const auto with_heads = [rank = shape.size()](Shape own) {
    own.insert(own.begin(), rank - own.size(), 1);
    own.insert(own.end() - 2, 4 - rank, 1);
    return own;
  };
  shape = with_heads(shape);
  const Shape stack = {shape[0] * shape[1], shape[2], shape[3]};
  double scale = scores->scale;
  const Value queries = Unscaled(builder, scores->product.input(1), scale);
  const Value keys = Unscaled(builder, scores->product.input(2), scale);
  const Value values = node.input(2);
  const auto is_whole = [&](Value x) {
    return builder.rank(x) == 3 && builder.shape(x)[0] == stack[0];
  };
  if (builder.shape(scores->product.result()) != stack || builder.shape(node.input(1)) != stack ||
      !is_whole(queries) || !is_whole(keys) || !is_whole(values) ||
      !std::isnormal(static_cast<float>(scale)) || scale < 0)
    return {};

  const auto by_head = [&](Value x, const Shape& permutation) {
    const Shape own = builder.shape(x);
    return builder.Transpose(builder.Reshape(x, {shape[0], shape[1], own[1], own[2]}), permutation);
  };
  Value bias = scores->bias;
  if (bias) {
    Shape own = with_heads(builder.shape(bias));
    bias = builder.Reshape(bias, own);
    own.back() = shape.back();
    bias = builder.Broadcast(bias, own);
  }
  const Shape swap = {0, 2, 1, 3};
  const Value result =
      builder.Op(BERTH_OP_DENSE_ATTENTION,
                 {by_head(queries, swap), by_head(keys, {0, 3, 1, 2}), by_head(values, swap), bias},
                 {{"scale", scale}});
  return builder.Reshape(builder.Transpose(result, swap), builder.shape(node.result()));
}

}  // namespace

absl::StatusOr<Graph> RecognizeAttention(Graph graph) {
  return Rewriter::Run(std::move(graph), Recognize);
}

}  // namespace berth::onnx_import
