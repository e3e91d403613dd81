// Ops that work along axes: reductions, searches, softmax and normalization.

#include <algorithm>
#include <limits>

#include "compiler/onnx/ops/table.h"

namespace berth::onnx_import {
namespace {

// The result has ones in the place of `axes`.
Value ReduceAxes(GraphBuilder& builder, uint32_t reduction, Value x, std::vector<int64_t> axes) {
  std::ranges::sort(axes);
  while (!axes.empty()) {
    int64_t first = axes.back() + 1;
    const int64_t end = first;
    for (; !axes.empty() && axes.back() == first - 1; axes.pop_back()) --first;
    x = builder.Reduce(reduction, x, first, end - first);
  }
  return x;
}

// Each takes the axes to reduce.
using Reducer = Value (*)(GraphBuilder&, Value, const Shape&);

template <uint32_t kReduction>
Value Plain(GraphBuilder& builder, Value x, const Shape& axes) {
  return ReduceAxes(builder, kReduction, x, axes);
}
constexpr Reducer kSum = Plain<BERTH_REDUCTION_SUM>;

Value Mean(GraphBuilder& builder, Value x, const Shape& axes) {
  if (builder.type(x) == BERTH_TYPE_F32) return Plain<BERTH_REDUCTION_MEAN>(builder, x, axes);
  const Value sum = kSum(builder, x, axes);
  const int64_t count = builder.size(x) / builder.size(sum);
  return builder.Divide(sum, builder.Scalar(static_cast<double>(count), BERTH_TYPE_I32));
}
Value SumOfMagnitudes(GraphBuilder& builder, Value x, const Shape& axes) {
  return kSum(builder, builder.Apply(BERTH_FUNCTION_ABS, x), axes);
}
Value SumOfSquares(GraphBuilder& builder, Value x, const Shape& axes) {
  return kSum(builder, builder.Multiply(x, x), axes);
}
Value Length(GraphBuilder& builder, Value x, const Shape& axes) {
  return builder.Apply(BERTH_FUNCTION_SQRT, SumOfSquares(builder, x, axes));
}
Value LogSum(GraphBuilder& builder, Value x, const Shape& axes) {
  return builder.Apply(BERTH_FUNCTION_LOG, kSum(builder, x, axes));
}
Value LogSumExp(GraphBuilder& builder, Value x, const Shape& axes) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Value shift = builder.ApplyWith(
      BERTH_FUNCTION_CLIP, Plain<BERTH_REDUCTION_MAXIMUM>(builder, x, axes), -kLargest, kLargest);
  const Value powers = builder.Apply(BERTH_FUNCTION_EXP, builder.Subtract(x, shift));
  return builder.Add(LogSum(builder, powers, axes), shift);
}

// Drops `axes` unless the node keeps them.
absl::Status GiveReduced(Call& call, Value result, const Shape& axes, OnnxType type) {
  if (call.integer("keepdims") != 0) return call.Give(result, type);
  Shape shape;
  for (const int64_t axis : AllAxes(call.rank())) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(call.shape()[axis]);
  }
  return call.Give(call.builder.Reshape(result, shape), type);
}

template <Reducer kReducer>
absl::Status Reduce(Call& call) {
  if (!call.has(0)) return Unimplemented("its input has no elements");
  BERTH_ASSIGN_OR_RETURN(std::vector<int64_t> axes, call.Integers(1, "axes"));
  BERTH_ASSIGN_OR_RETURN(axes, ResolveAxes(axes, call.rank()));
  if (axes.empty() && call.integer("noop_with_empty_axes") == 0) axes = AllAxes(call.rank());
  return GiveReduced(call, kReducer(call.builder, call.value(), axes), axes, call.type());
}

template <uint32_t kReduction>
absl::Status GlobalPool(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckRank(0, 3));
  return call.Give(call.builder.Reduce(kReduction, call.value(), 2, call.rank() - 2));
}

Value Reversed(Call& call, Value x, int64_t axis) {
  Shape starts(call.rank(), 0);
  starts[axis] = call.shape()[axis] - 1;
  return call.builder.StridedSlice(x, starts, Along(axis, -1, call.rank()), call.shape());
}

template <bool kFindsLowest>
absl::Status ArgExtreme(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), call.rank()));
  GraphBuilder& builder = call.builder;
  const bool finds_last = call.integer("select_last_index") != 0;
  const Value x = finds_last ? Reversed(call, call.value(), axis) : call.value();
  Value index = builder.TopK(x, axis, 1, kFindsLowest).second;
  if (finds_last)
    index =
        builder.Subtract(call.Number(static_cast<double>(call.shape()[axis] - 1), index), index);
  return GiveReduced(call, index, {axis}, OnnxType::kInt64);
}

absl::Status TopK(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), call.rank()));
  BERTH_ASSIGN_OR_RETURN(const int64_t count, call.OneInteger(1));
  const auto [values, indices] =
      call.builder.TopK(call.value(), axis, count, call.integer("largest") == 0);
  BERTH_RETURN_IF_ERROR(call.Give(values));
  return call.Give(indices, OnnxType::kInt64);
}

// Before opset 13, these ops work on all axes from theirs on, as one.
template <Value (*kApply)(Call&, Value, int64_t)>
absl::Status AlongAxis(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), call.rank()));
  Shape shape = call.shape();
  if (call.node.opset < 13) {
    shape[axis] = SizeOf(Part(shape, axis, call.rank()));
    shape.resize(axis + 1);
  }
  const Value x = call.builder.Reshape(call.value(), shape);
  BERTH_RETURN_IF_ERROR(call.builder.status());
  return call.Give(call.builder.Reshape(kApply(call, x, axis), call.shape()));
}

template <bool kTakesLog>
Value Softmax(Call& call, Value x, int64_t axis) {
  return call.builder.Softmax(x, axis, kTakesLog);
}

Value Hardmax(Call& call, Value x, int64_t axis) {
  GraphBuilder& builder = call.builder;
  const Value indices = call.Indices(builder.shape(x)[axis], axis, builder.rank(x));
  const Value highest = builder.TopK(x, axis, 1, /*keeps_lowest=*/false).second;
  return builder.Cast(builder.Apply(BERTH_FUNCTION_EQUAL, indices, highest), BERTH_TYPE_F32);
}

// Each round combines every element with the one `reach` before it, and doubles `reach`.
template <uint32_t kFunction>
absl::Status Accumulate(Call& call) {
  BERTH_ASSIGN_OR_RETURN(int64_t axis, call.OneInteger(1));
  BERTH_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, call.rank()));
  GraphBuilder& builder = call.builder;
  const int64_t size = call.shape()[axis];
  const auto shifted = [&](Value x, int64_t reach) {
    Shape shape = call.shape();
    shape[axis] = reach;
    const Value fill =
        builder.Broadcast(call.Number(kFunction == BERTH_FUNCTION_ADD ? 0 : 1, x), shape);
    if (reach == size) return fill;
    return builder.Join(std::array{fill, builder.Narrow(x, axis, 0, size - reach)}, axis);
  };
  const bool is_reversed = call.integer("reverse") != 0;
  Value x = is_reversed ? Reversed(call, call.value(), axis) : call.value();
  if (call.integer("exclusive") != 0) x = shifted(x, 1);
  for (int64_t reach = 1; reach < size; reach *= 2)
    x = builder.Apply(kFunction, x, shifted(x, reach));
  return call.Give(is_reversed ? Reversed(call, x, axis) : x);
}

absl::Status LpNormalization(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), call.rank()));
  if (call.integer("p") != 1 && call.integer("p") != 2) return Invalid("its p must be 1 or 2");
  GraphBuilder& builder = call.builder;
  const Value norm =
      (call.integer("p") == 1 ? SumOfMagnitudes : Length)(builder, call.value(), {axis});
  const Value is_zero = builder.Apply(BERTH_FUNCTION_EQUAL, norm, builder.Scalar(0));
  return call.Give(builder.Divide(
      call.value(), builder.Apply(BERTH_FUNCTION_SELECT, is_zero, builder.Scalar(1), norm)));
}

// Gives each run of `width` elements of input 0 the mean 0 and the variance 1.
Value Standardize(Call& call, int64_t width) {
  GraphBuilder& builder = call.builder;
  const Value rows = width == call.shape().back()
                         ? call.value()
                         : builder.Reshape(call.value(), {SizeOf(call.shape()) / width, width});
  const Value ones = builder.Broadcast(builder.Scalar(1), {width});
  return builder.Reshape(
      builder.Op(BERTH_OP_LAYER_NORM, {rows, ones}, {{"epsilon", call.real("epsilon")}}),
      call.shape());
}

absl::Status LayerNormalization(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), call.rank()));
  if (call.wants(1) || call.wants(2)) return UseBody(call);
  GraphBuilder& builder = call.builder;
  Value x = Standardize(call, SizeOf(Part(call.shape(), axis, call.rank())));
  x = builder.Multiply(x, call.value(1));
  if (call.has(2)) x = builder.Add(x, call.value(2));
  return call.Give(builder.Reshape(x, call.shape()));
}

// Checks that the inputs after the first have a value for each channel, and has them broadcast so.
absl::StatusOr<std::vector<Value>> ByChannel(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckRank(0, 2));
  constexpr std::array<std::string_view, 4> kNames = {"scale", "bias", "mean", "variance"};
  std::vector<Value> values;
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    BERTH_RETURN_IF_ERROR(call.CheckShape(i, kNames.at(i - 1), {call.shape()[1]}));
    values.push_back(call.builder.Reshape(call.value(i), Along(1, call.shape()[1], call.rank())));
  }
  return values;
}

absl::Status GroupNormalization(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<Value> channels, ByChannel(call));
  const int64_t groups = call.integer("num_groups", call.shape()[1]);
  if (groups < 1 || call.shape()[1] % groups != 0)
    return Invalid(call.shape()[1], " channels do not make ", groups, " groups");
  const Value x = Standardize(call, SizeOf(call.shape()) / call.shape()[0] / groups);
  return call.Give(call.builder.Add(call.builder.Multiply(x, channels[0]), channels[1]));
}

absl::Status BatchNormalization(Call& call) {
  if (call.integer("training_mode") != 0 || call.wants(1))
    return Unimplemented("training mode is not supported");
  BERTH_ASSIGN_OR_RETURN(const std::vector<Value> channels, ByChannel(call));
  GraphBuilder& builder = call.builder;
  const Value variance = builder.Add(channels[3], builder.Scalar(call.real("epsilon")));
  const Value scale = builder.Divide(channels[0], builder.Apply(BERTH_FUNCTION_SQRT, variance));
  const Value shift = builder.Subtract(channels[1], builder.Multiply(channels[2], scale));
  return call.Give(builder.Add(builder.Multiply(call.value(), scale), shift));
}

}  // namespace

std::vector<OpImporter> ReduceOps() {
  constexpr std::string_view kAxes = "The axes are constant.";
  constexpr std::string_view kAxis = "The axis is constant.";
  return {
      {"ArgMax", ArgExtreme<false>},
      {"ArgMin", ArgExtreme<true>},
      {"BatchNormalization", BatchNormalization, kPlain, "Not in training mode."},
      {"CumProd", Accumulate<BERTH_FUNCTION_MULTIPLY>, kPlain, kAxis},
      {"CumSum", Accumulate<BERTH_FUNCTION_ADD>, kPlain, kAxis},
      {"GlobalAveragePool", GlobalPool<BERTH_REDUCTION_MEAN>},
      {"GlobalMaxPool", GlobalPool<BERTH_REDUCTION_MAXIMUM>},
      {"GroupNormalization", GroupNormalization, kPlain, "From opset 21 on."},
      {"Hardmax", AlongAxis<Hardmax>},
      {"InstanceNormalization", GroupNormalization},
      {"LayerNormalization", LayerNormalization},
      {"LogSoftmax", AlongAxis<Softmax<true>>},
      {"LpNormalization", LpNormalization},
      {"ReduceL1", Reduce<SumOfMagnitudes>, kTakesEmpty, kAxes},
      {"ReduceL2", Reduce<Length>, kTakesEmpty, kAxes},
      {"ReduceLogSum", Reduce<LogSum>, kTakesEmpty, kAxes},
      {"ReduceLogSumExp", Reduce<LogSumExp>, kTakesEmpty, kAxes},
      {"ReduceMax", Reduce<Plain<BERTH_REDUCTION_MAXIMUM>>, kTakesEmpty, kAxes},
      {"ReduceMean", Reduce<Mean>, kTakesEmpty, kAxes},
      {"ReduceMin", Reduce<Plain<BERTH_REDUCTION_MINIMUM>>, kTakesEmpty, kAxes},
      {"ReduceProd", Reduce<Plain<BERTH_REDUCTION_PRODUCT>>, kTakesEmpty, kAxes},
      {"ReduceSum", Reduce<kSum>, kTakesEmpty, kAxes},
      {"ReduceSumSquare", Reduce<SumOfSquares>, kTakesEmpty, kAxes},
      {"Softmax", AlongAxis<Softmax<false>>},
      {"TopK", TopK, kPlain, "K is constant."},
  };
}

}  // namespace berth::onnx_import
