// Products of matrices.

#include <algorithm>

#include "compiler/onnx/ops/table.h"

namespace berth::onnx_import {
namespace {

// Input 0 as `x`, times input 1, which is a constant matrix.
Value MultiplyByWeights(Call& call, Value x, bool is_transposed) {
  GraphBuilder& builder = call.builder;
  const auto by_output = [&](Value matrix) {
    return is_transposed ? matrix : builder.Transpose(matrix, {1, 0});
  };
  const std::optional<IntegerOperands> integers = FindIntegerOperands(call, is_transposed ? 0 : 1);
  if (!integers) return builder.Op(BERTH_OP_MATMUL, {x, by_output(call.value(1))});

  // A window of one pixel.
  Shape shape = builder.shape(x);
  const int64_t images = shape.size() > 1 ? shape[0] : 1;
  const Value pixels =
      builder.Reshape(x, {images, 1, builder.size(x) / images / shape.back(), shape.back()});
  const Value weight = builder.Cast(by_output(integers->levels), BERTH_TYPE_I8);
  shape.back() = call.shape(1)[is_transposed ? 0 : 1];
  return builder.Reshape(
      builder.Op(BERTH_OP_CONVOLUTION,
                 {pixels, weight, {}, {}, {}, integers->scales, integers->quantization}),
      shape);
}

bool HasWeights(const Call& call) {
  return call.rank(1) == 2 && call.is_static(1) && !call.is_static(0);
}

// Of operands with at least two dimensions each. The others broadcast.
Value MultiplyBatches(GraphBuilder& builder, Value a, Value b) {
  const int64_t rank = std::max(builder.rank(a), builder.rank(b));
  std::array shapes = {builder.shape(a), builder.shape(b)};
  for (Shape& shape : shapes) shape.insert(shape.begin(), rank - shape.size(), 1);
  Shape result = shapes[0];
  for (int64_t axis = 0; axis < rank - 2; ++axis)
    result[axis] = std::max(shapes[0][axis], shapes[1][axis]);
  result.back() = shapes[1].back();
  const auto as_stack = [&](Value x, Shape shape) {
    // The op itself repeats a single matrix.
    if (SizeOf(Part(shape, 0, rank - 2)) > 1) {
      std::copy_n(result.begin(), rank - 2, shape.begin());
      x = builder.Broadcast(x, shape);
    }
    return builder.Reshape(x, {SizeOf(Part(shape, 0, rank - 2)), shape[rank - 2], shape.back()});
  };
  return builder.Reshape(
      builder.Op(BERTH_OP_BATCH_MATMUL, {as_stack(a, shapes[0]), as_stack(b, shapes[1])}), result);
}

absl::Status CheckReal(const Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckSameTypes());
  if (ComputeTypeOf(call.type()) == BERTH_TYPE_F32) return absl::OkStatus();
  return Unimplemented("it takes only real numbers");
}

absl::Status MatMul(Call& call) {
  BERTH_RETURN_IF_ERROR(CheckReal(call));
  BERTH_RETURN_IF_ERROR(call.CheckRank(0, 1));
  BERTH_RETURN_IF_ERROR(call.CheckRank(1, 1));
  const int64_t depth = call.shape().back();
  if (depth != call.shape(1)[std::max<int64_t>(call.rank(1) - 2, 0)])
    return Invalid(ShapeText(call.shape()), " cannot be multiplied by ", ShapeText(call.shape(1)));
  if (HasWeights(call)) return call.Give(MultiplyByWeights(call, call.value(), false));

  GraphBuilder& builder = call.builder;
  const Value a = call.rank(0) > 1 ? call.value(0) : builder.Reshape(call.value(0), {1, depth});
  const Value b = call.rank(1) > 1 ? call.value(1) : builder.Reshape(call.value(1), {depth, 1});
  BERTH_RETURN_IF_ERROR(builder.status());
  const Value product = MultiplyBatches(builder, a, b);
  BERTH_RETURN_IF_ERROR(builder.status());
  Shape shape = builder.shape(product);
  if (call.rank(0) == 1) shape.erase(shape.end() - 2);
  if (call.rank(1) == 1) shape.pop_back();
  return call.Give(builder.Reshape(product, shape));
}

absl::Status Gemm(Call& call) {
  BERTH_RETURN_IF_ERROR(CheckReal(call));
  BERTH_RETURN_IF_ERROR(call.CheckRank(0, 2, 2));
  BERTH_RETURN_IF_ERROR(call.CheckRank(1, 2, 2));
  GraphBuilder& builder = call.builder;
  const auto operand = [&](size_t input, std::string_view flag) {
    return call.integer(flag) != 0 ? builder.Transpose(call.value(input), {1, 0})
                                   : call.value(input);
  };
  const auto scaled = [&](Value x, std::string_view factor) {
    return call.real(factor) == 1 ? x : builder.Multiply(x, builder.Scalar(call.real(factor)));
  };
  const Value a = operand(0, "transA");
  const Value b = operand(1, "transB");
  BERTH_RETURN_IF_ERROR(builder.status());
  const Value product =
      scaled(HasWeights(call) ? MultiplyByWeights(call, a, call.integer("transB") != 0)
                              : MultiplyBatches(builder, a, b),
             "alpha");
  if (!call.has(2)) return call.Give(product);
  const Value sum = builder.Add(product, scaled(call.value(2), "beta"));
  if (product && builder.shape(sum) != builder.shape(product)) {
    builder.TakeStatus().IgnoreError();
    return Invalid("its bias is ", ShapeText(call.shape(2)), ", which does not broadcast to ",
                   ShapeText(builder.shape(product)));
  }
  return call.Give(sum);
}

}  // namespace

std::vector<OpImporter> MatrixOps() {
  return {{"Gemm", Gemm, kPlain, "Only real numbers."},
          {"MatMul", MatMul, kPlain, "Only real numbers."}};
}

}  // namespace berth::onnx_import
