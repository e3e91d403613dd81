// Looking back from a value, for passes that recognise patterns. A function that adds nodes says
// so.

#ifndef BERTH_COMPILER_ONNX_PASSES_PATTERNS_H_
#define BERTH_COMPILER_ONNX_PASSES_PATTERNS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/graph/builder.h"

namespace berth::onnx_import {

// A copy of the node that gives `value`, if it is this op, or an `elementwise` of this function.
std::optional<Node> ResultOf(const GraphBuilder& builder, Value value, uint32_t op);
std::optional<Node> AppliedBy(const GraphBuilder& builder, Value value, uint32_t function);

// What `value` is another shape of, or else `value`.
Value BeforeReshape(const GraphBuilder& builder, Value value);

// The number, if `value` is a constant f32 with one element.
std::optional<double> ScalarOf(const GraphBuilder& builder, Value value);

// Equal but for the rounding of a constant that was written with 6 digits.
bool IsNear(std::optional<double> number, double wanted);

// A value as a number times other values.
struct Product {
  double coefficient = 1;
  std::vector<Value> factors;
};

// Looks through a few levels of multiplications, and of divisions by a number.
Product ProductOf(const GraphBuilder& builder, Value value);

// A value as another plus a number.
struct Shifted {
  Value base;
  double shift = 0;
};

std::optional<Shifted> ShiftOf(const GraphBuilder& builder, Value value);

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_PASSES_PATTERNS_H_
