#include <numbers>

#include "compiler/graph/rewriter.h"
#include "compiler/onnx/passes/passes.h"
#include "compiler/onnx/passes/patterns.h"

namespace berth::onnx_import {
namespace {

// Whether `value` is `coefficient` times `x` to the power `power`.
bool IsTerm(const GraphBuilder& builder, Value value, double coefficient, Value x, size_t power) {
  const Product product = ProductOf(builder, value);
  return IsNear(product.coefficient, coefficient) && product.factors == std::vector(power, x);
}

// sqrt(2 / pi) * (x + 0.044715 * x^3)
bool IsTanhArgument(const GraphBuilder& builder, Value value, Value x) {
  constexpr double kCubic = 0.044715;
  const Product product = ProductOf(builder, value);
  if (product.factors.size() != 1 ||
      !IsNear(product.coefficient, std::numbers::sqrt2 * std::numbers::inv_sqrtpi))
    return false;
  const std::optional<Node> sum = AppliedBy(builder, product.factors[0], BERTH_FUNCTION_ADD);
  return sum && (sum->input(1) == x || sum->input(2) == x) &&
         IsTerm(builder, sum->input(sum->input(1) == x ? 2 : 1), kCubic, x, 3);
}

// The function of `x` that equals `coefficient * x * gate`.
std::optional<uint32_t> FunctionOf(const GraphBuilder& builder, double coefficient, Value x,
                                   Value gate) {
  if (const Node* node = builder.Producer(gate);
      node != nullptr && coefficient == 1 && node->input(1) == x) {
    if (node->applies(BERTH_FUNCTION_SIGMOID)) return BERTH_FUNCTION_SILU;
    if (node->applies(BERTH_FUNCTION_HARD_SIGMOID) && IsNear(node->number("alpha"), 1.0 / 6) &&
        node->number("beta") == 0.5)
      return BERTH_FUNCTION_HARD_SWISH;
  }
  const std::optional<Shifted> sum = ShiftOf(builder, gate);
  if (coefficient != 0.5 || !sum || sum->shift != 1) return std::nullopt;
  const std::optional<Node> erf = AppliedBy(builder, sum->base, BERTH_FUNCTION_ERF);
  if (erf && IsTerm(builder, erf->input(1), 1 / std::numbers::sqrt2, x, 1))
    return BERTH_FUNCTION_GELU_ERF;
  const std::optional<Node> tanh = AppliedBy(builder, sum->base, BERTH_FUNCTION_TANH);
  if (tanh && IsTanhArgument(builder, tanh->input(1), x)) return BERTH_FUNCTION_GELU_TANH;
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Graph> RecognizeActivations(Graph graph) {
  return Rewriter::Run(std::move(graph), [](Rewriter& builder, const Node& node) -> Value {
    if (!node.applies(BERTH_FUNCTION_MULTIPLY)) return {};
    Product product = ProductOf(builder, node.input(1));
    const Product right = ProductOf(builder, node.input(2));
    product.factors.insert(product.factors.end(), right.factors.begin(), right.factors.end());
    for (size_t i = 0; product.factors.size() == 2 && i < 2; ++i) {
      const Value x = product.factors[i];
      const std::optional<uint32_t> function =
          FunctionOf(builder, product.coefficient * right.coefficient, x, product.factors[1 - i]);
      if (function)
        return builder.Reshape(builder.Apply(*function, x), builder.shape(node.result()));
    }
    return {};
  });
}

}  // namespace berth::onnx_import
