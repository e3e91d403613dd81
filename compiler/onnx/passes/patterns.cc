#include "compiler/onnx/passes/patterns.h"

#include <cmath>

#include "base/bytes.h"

namespace berth::onnx_import {

std::optional<Node> ResultOf(const GraphBuilder& builder, Value value, uint32_t op) {
  const Node* node = builder.Producer(value);
  return node != nullptr && node->op == op ? std::optional(*node) : std::nullopt;
}

std::optional<Node> AppliedBy(const GraphBuilder& builder, Value value, uint32_t function) {
  const Node* node = builder.Producer(value);
  return node != nullptr && node->applies(function) ? std::optional(*node) : std::nullopt;
}

Value BeforeReshape(const GraphBuilder& builder, Value value) {
  const Node* node = builder.Producer(value);
  return node != nullptr && node->op == kReshape ? node->input(1) : value;
}

std::optional<double> ScalarOf(const GraphBuilder& builder, Value value) {
  if (!builder.is_constant(value) || builder.size(value) != 1 ||
      builder.type(value) != BERTH_TYPE_F32)
    return std::nullopt;
  const absl::StatusOr<std::string> bytes = builder.graph()[value].constant->read();
  if (!bytes.ok()) return std::nullopt;
  return ViewAs<float>(AsBytes(*bytes))[0];
}

bool IsNear(std::optional<double> number, double wanted) {
  return number && std::abs(*number - wanted) <= 5e-6 * std::abs(wanted);
}

Product ProductOf(const GraphBuilder& builder, Value value) {
  constexpr int kMostSteps = 4;
  Product product;
  int steps = 0;
  for (std::vector<Value> pending = {value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    const Node* node = steps < kMostSteps ? builder.Producer(next) : nullptr;
    const std::optional<double> divisor = node != nullptr && node->applies(BERTH_FUNCTION_DIVIDE)
                                              ? ScalarOf(builder, node->input(2))
                                              : std::nullopt;
    if (const std::optional<double> number = ScalarOf(builder, next)) {
      product.coefficient *= *number;
    } else if (divisor) {
      product.coefficient /= *divisor;
      pending.push_back(node->input(1));
      ++steps;
    } else if (node != nullptr && node->applies(BERTH_FUNCTION_MULTIPLY)) {
      pending.insert(pending.end(), {node->input(2), node->input(1)});
      ++steps;
    } else {
      product.factors.push_back(next);
    }
  }
  return product;
}

std::optional<Shifted> ShiftOf(const GraphBuilder& builder, Value value) {
  const std::optional<Node> sum = AppliedBy(builder, value, BERTH_FUNCTION_ADD);
  for (size_t i = 1; sum && i <= 2; ++i) {
    if (const std::optional<double> number = ScalarOf(builder, sum->input(i)))
      return Shifted{sum->input(3 - i), *number};
  }
  return std::nullopt;
}

}  // namespace berth::onnx_import
