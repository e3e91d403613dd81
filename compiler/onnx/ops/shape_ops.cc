// Ops that make constants, or give elements another shape or order.

#include <algorithm>
#include <cmath>

#include "compiler/onnx/ops/table.h"
#include "kernels/tensor.h"

namespace berth::onnx_import {
namespace {

absl::Status GiveReshaped(Call& call, const Shape& shape) {
  if (!call.has(0)) return call.GiveEmpty(shape, call.type());
  return call.Give(call.builder.Reshape(call.value(), shape));
}

absl::Status Constant(Call& call) {
  const std::optional<StoredTensor>& stored = call.attribute("value").tensor;
  if (!stored) return Unimplemented("its value must be a dense tensor of numbers");
  BERTH_ASSIGN_OR_RETURN(Tensor tensor, TensorOf(call.builder, *stored));
  call.outputs.push_back(std::move(tensor));
  return absl::OkStatus();
}

absl::Status ConstantOfShape(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const Shape shape, call.Integers(0));
  Tensor fill = {OnnxType::kFloat, {}, call.builder.Scalar(0)};
  if (const std::optional<StoredTensor>& stored = call.attribute("value").tensor) {
    BERTH_ASSIGN_OR_RETURN(fill, TensorOf(call.builder, *stored));
  }
  if (SizeOf(fill.shape) != 1) return Invalid("its value must have one element");
  if (std::ranges::count(shape, 0) > 0) return call.GiveEmpty(shape, fill.type);
  BERTH_RETURN_IF_ERROR(
      call.Give(call.builder.Broadcast(call.builder.Reshape(fill.value, {}), shape), fill.type));
  call.outputs[0].is_clamped = fill.is_clamped;
  return absl::OkStatus();
}

absl::Status ShapeOf(Call& call) {
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + call.rank() : axis, 0, call.rank());
  };
  const int64_t first = bound(call.integer("start"));
  const int64_t end = std::max(first, bound(call.integer("end", call.rank())));
  return call.GiveIntegers({end - first}, Part(call.shape(), first, end));
}

absl::Status Size(Call& call) { return call.GiveIntegers({}, {SizeOf(call.shape())}); }

absl::StatusOr<double> OneNumber(Call& call, size_t input) {
  if (SizeOf(call.shape(input)) != 1) return Invalid("each of its inputs must be one number");
  if (ComputeTypeOf(call.type()) == BERTH_TYPE_I32) return call.OneInteger(input);
  BERTH_ASSIGN_OR_RETURN(const std::vector<float> reals, call.Reals(input));
  return reals[0];
}

absl::Status Range(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const double start, OneNumber(call, 0));
  BERTH_ASSIGN_OR_RETURN(const double limit, OneNumber(call, 1));
  BERTH_ASSIGN_OR_RETURN(const double step, OneNumber(call, 2));
  const double count = std::ceil((limit - start) / step);
  if (std::isnan(count) || count > kMaxDimension)
    return Invalid("it has more than ", kMaxDimension, " elements");
  if (count <= 0) return call.GiveEmpty({0}, call.type());
  GraphBuilder& builder = call.builder;
  const Value indices = call.Convert(call.Indices(static_cast<int64_t>(count)), call.type());
  const Value steps = builder.Multiply(indices, call.Number(step, indices));
  return call.Give(builder.Add(steps, call.Number(start, indices)));
}

absl::Status Reshape(Call& call) {
  BERTH_ASSIGN_OR_RETURN(Shape shape, call.Integers(1));
  const absl::Status mismatch =
      Invalid(ShapeText(call.shape()), " cannot take the shape ", ShapeText(shape));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < -1) return mismatch;
    if (shape[axis] != 0 || call.integer("allowzero") != 0) continue;
    if (axis >= call.shape().size()) return mismatch;
    shape[axis] = call.shape()[axis];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    if (std::ranges::min(shape) < 1) return mismatch;
    *open = SizeOf(call.shape()) / SizeOf(shape);
  }
  if (SizeOf(shape) != SizeOf(call.shape())) return mismatch;
  return GiveReshaped(call, shape);
}

absl::Status Flatten(Call& call) {
  int64_t axis = call.integer("axis");
  if (axis != call.rank()) {
    BERTH_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, call.rank()));
  }
  return GiveReshaped(
      call, {SizeOf(Part(call.shape(), 0, axis)), SizeOf(Part(call.shape(), axis, call.rank()))});
}

absl::Status Squeeze(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<int64_t> given, call.Integers(1, "axes"));
  BERTH_ASSIGN_OR_RETURN(const std::vector<int64_t> axes, ResolveAxes(given, call.rank()));
  Shape shape;
  for (int64_t axis = 0; const int64_t size : call.shape()) {
    const bool is_named = std::ranges::count(axes, axis++) > 0;
    if (is_named && size != 1) return Invalid("it cannot remove a dimension of ", size);
    if (!is_named && (size != 1 || !axes.empty())) shape.push_back(size);
  }
  return GiveReshaped(call, shape);
}

absl::Status Unsqueeze(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<int64_t> given, call.Integers(1, "axes"));
  if (given.size() > BERTH_MAX_VIEW_RANK) return Unimplemented("it adds too many dimensions");
  BERTH_ASSIGN_OR_RETURN(std::vector<int64_t> axes,
                         ResolveAxes(given, call.rank() + std::ssize(given)));
  std::ranges::sort(axes);
  Shape shape = call.shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return GiveReshaped(call, shape);
}

absl::Status Transpose(Call& call) {
  std::vector<int64_t> permutation = call.attribute("perm").integers;
  if (!call.has_attribute("perm")) {
    permutation = AllAxes(call.rank());
    std::ranges::reverse(permutation);
  }
  return call.Give(call.builder.Transpose(call.value(), permutation));
}

absl::Status Expand(Call& call) {
  BERTH_ASSIGN_OR_RETURN(Shape shape, call.Integers(1));
  if (std::ssize(shape) < call.rank()) shape.insert(shape.begin(), call.rank() - shape.size(), 1);
  for (size_t axis = shape.size() - call.rank(); const int64_t size : call.shape()) {
    if (shape[axis] == 1) shape[axis] = size;
    ++axis;
  }
  if (std::ranges::count(shape, 0) > 0) return call.GiveEmpty(shape, call.type());
  return call.Give(call.builder.Broadcast(call.value(), shape));
}

absl::Status Tile(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<int64_t> repeats, call.Integers(1));
  if (std::ssize(repeats) != call.rank()) return Invalid("it needs a repeat for each dimension");
  GraphBuilder& builder = call.builder;
  Value x = call.value();
  Shape shape = call.shape();
  for (int64_t axis = 0; axis < call.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    const int64_t outer = SizeOf(Part(shape, 0, axis));
    const int64_t inner = SizeOf(Part(shape, axis, call.rank()));
    x = builder.Broadcast(builder.Reshape(x, {outer, 1, inner}), {outer, repeats[axis], inner});
    shape[axis] *= repeats[axis];
  }
  return call.Give(builder.Reshape(x, shape));
}

// Between channels and blocks of pixels.
template <bool kToSpace>
absl::Status MoveBlocks(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckRank(0, 4, 4));
  const int64_t block = call.integer("blocksize");
  if (block < 1 || block > kMaxDimension >> 12) return Invalid("its blocksize cannot be ", block);
  const auto [images, channels, rows, columns] =
      std::array{call.shape()[0], call.shape()[1], call.shape()[2], call.shape()[3]};
  const auto move = [&](const Shape& split, const Shape& permutation, const Shape& merged) {
    GraphBuilder& builder = call.builder;
    return call.Give(builder.Reshape(
        builder.Transpose(builder.Reshape(call.value(), split), permutation), merged));
  };
  if (!kToSpace) {
    return move({images, channels, rows / block, block, columns / block, block}, {0, 3, 5, 1, 2, 4},
                {images, channels * block * block, rows / block, columns / block});
  }
  const int64_t depth = channels / block / block;
  const Shape merged = {images, depth, rows * block, columns * block};
  if (call.text("mode") == "CRD")
    return move({images, depth, block, block, rows, columns}, {0, 1, 4, 2, 5, 3}, merged);
  return move({images, block, block, depth, rows, columns}, {0, 3, 4, 1, 5, 2}, merged);
}

// Each element's column less its row.
Value Diagonals(Call& call) {
  const Value columns = call.Indices(call.shape().back());
  return call.builder.Subtract(columns, call.Indices(call.shape()[call.rank() - 2], 0, 2));
}

absl::Status EyeLike(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckRank(0, 2, 2));
  const auto type = static_cast<OnnxType>(call.integer("dtype", static_cast<int>(call.type())));
  const Value diagonal =
      call.builder.Scalar(static_cast<double>(call.integer("k")), BERTH_TYPE_I32);
  return call.Give(
      call.Convert(call.builder.Apply(BERTH_FUNCTION_EQUAL, Diagonals(call), diagonal), type),
      type);
}

absl::Status Trilu(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckRank(0, 2));
  GraphBuilder& builder = call.builder;
  const Value edge =
      call.has(1) ? builder.Reshape(call.value(1), {}) : builder.Scalar(0, BERTH_TYPE_I32);
  const Value diagonals = Diagonals(call);
  const Value is_kept = call.integer("upper") != 0
                            ? builder.Apply(BERTH_FUNCTION_LESS_EQUAL, edge, diagonals)
                            : builder.Apply(BERTH_FUNCTION_LESS_EQUAL, diagonals, edge);
  return call.Give(
      builder.Apply(BERTH_FUNCTION_SELECT, is_kept, call.value(), call.Number(0, call.value())));
}

}  // namespace

std::vector<OpImporter> ShapeOps() {
  constexpr int kReshapes = kTakesEmpty | kMoves;
  return {
      {"Constant", Constant},
      {"ConstantOfShape", ConstantOfShape, kTakesEmpty, "The shape is constant."},
      {"DepthToSpace", MoveBlocks<true>},
      {"Expand", Expand, kReshapes, "The shape is constant."},
      {"EyeLike", EyeLike},
      {"Flatten", Flatten, kReshapes},
      {"Range", Range, kPlain, "All inputs are constant."},
      {"Reshape", Reshape, kReshapes, "The shape is constant."},
      {"Shape", ShapeOf, kTakesEmpty},
      {"Size", Size, kTakesEmpty},
      {"SpaceToDepth", MoveBlocks<false>},
      {"Squeeze", Squeeze, kReshapes, "The axes are constant."},
      {"Tile", Tile, kPlain, "The repeats are constant."},
      {"Transpose", Transpose, kMoves},
      {"Trilu", Trilu},
      {"Unsqueeze", Unsqueeze, kReshapes, "The axes are constant."},
  };
}

}  // namespace berth::onnx_import
