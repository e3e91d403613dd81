#include "compiler/passes/decompositions.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/tensor.h"

namespace berth {
namespace {

// By BERTH_ACTIVATION_* value.
constexpr std::array<uint32_t, 5> kActivations = {BERTH_FUNCTION_IDENTITY, BERTH_FUNCTION_SILU,
                                                  BERTH_FUNCTION_GELU_TANH, BERTH_FUNCTION_GELU_ERF,
                                                  BERTH_FUNCTION_RELU};

Value AddAny(GraphBuilder& builder, Value x, Value addend) {
  if (!addend) return x;
  const bool is_alike = builder.size(addend) == builder.size(x);
  return builder.Add(x, is_alike ? builder.Reshape(addend, builder.shape(x)) : addend);
}

Value Where(GraphBuilder& builder, Value condition, Value x, double otherwise) {
  return builder.Apply(BERTH_FUNCTION_SELECT, condition, x,
                       builder.Scalar(otherwise, builder.type(x)));
}

// With its leading dimensions merged.
Value AsRows(GraphBuilder& builder, Value x) {
  const int64_t width = builder.shape(x).back();
  return builder.Reshape(x, {builder.size(x) / width, width});
}

Value Iota(GraphBuilder& builder, int64_t count, int64_t period) {
  std::vector<int32_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<int32_t>(i % period);
  return builder.Integers({count}, values);
}

// Whether a general op could read the weights as they are stored.
bool IsPlain(const GraphBuilder& builder, Value weight) {
  return builder.graph()[weight].constant->stored_type == BERTH_TYPE_F32 &&
         builder.size(weight) <= kMaxDimension;
}

// Unlike `take`, a negative id selects zeros.
Value RowsAt(GraphBuilder& builder, Value x, Value ids) {
  const Value zero = builder.Scalar(0, BERTH_TYPE_I32);
  const Value rows = AsRows(builder, x);
  const Value inside = builder.Apply(BERTH_FUNCTION_LESS_EQUAL, zero, ids);
  return builder.Take(rows,
                      Where(builder, inside, ids, static_cast<double>(builder.shape(rows)[0])), 0);
}

Value Embed(GraphBuilder& builder, const Node& node) {
  const Value table = node.input(BERTH_EMBED_TABLE);
  if (!IsPlain(builder, table)) return {};
  Value ids = node.input(BERTH_EMBED_IDS);
  if (!ids) ids = Iota(builder, builder.shape(node.result())[0], builder.shape(table)[0]);
  return AddAny(builder, RowsAt(builder, table, ids), node.input(BERTH_EMBED_ADDEND));
}

Value Gather(GraphBuilder& builder, const Node& node) {
  return RowsAt(builder, node.input(BERTH_GATHER_X), node.input(BERTH_GATHER_IDS));
}

Value Norm(GraphBuilder& builder, const Node& node) {
  Value x = AsRows(builder, node.input(BERTH_NORM_X));
  if (node.op == BERTH_OP_LAYER_NORM)
    x = builder.Subtract(x, builder.Reduce(BERTH_REDUCTION_MEAN, x, 1));
  const Value square = builder.Reduce(BERTH_REDUCTION_MEAN, builder.Multiply(x, x), 1);
  x = builder.Divide(x, builder.Apply(BERTH_FUNCTION_SQRT,
                                      builder.Add(square, builder.Scalar(node.number("epsilon")))));
  return AddAny(builder, builder.Multiply(x, node.input(BERTH_NORM_WEIGHT)),
                node.input(BERTH_NORM_BIAS));
}

Value Matmul(GraphBuilder& builder, const Node& node) {
  const Value x = node.input(BERTH_MATMUL_X);
  const Value weight = node.input(BERTH_MATMUL_WEIGHT);
  const Value bias = node.input(BERTH_MATMUL_BIAS);
  const int64_t activation = node.integer("activation");
  if (activation != BERTH_ACTIVATION_NONE || node.input(BERTH_MATMUL_RESIDUAL)) {
    Value product = builder.Op(BERTH_OP_MATMUL, {x, weight, bias});
    if (activation != BERTH_ACTIVATION_NONE)
      product = builder.Apply(kActivations.at(activation), product);
    return AddAny(builder, product, node.input(BERTH_MATMUL_RESIDUAL));
  }
  if (bias) return AddAny(builder, builder.Op(BERTH_OP_MATMUL, {x, weight}), bias);
  if (!IsPlain(builder, weight)) return {};
  return builder.Op(BERTH_OP_BATCH_MATMUL, {AsRows(builder, x), weight}, {{"transposed", 1.0}});
}

Value GatedMatmul(GraphBuilder& builder, const Node& node) {
  const Value x = node.input(BERTH_GATED_X);
  const Value gate = builder.Op(
      BERTH_OP_MATMUL, {x, node.input(BERTH_GATED_GATE), node.input(BERTH_GATED_GATE_BIAS)},
      node.attributes);
  return builder.Multiply(gate, builder.Op(BERTH_OP_MATMUL, {x, node.input(BERTH_GATED_UP),
                                                             node.input(BERTH_GATED_UP_BIAS)}));
}

Value Attention(GraphBuilder& builder, const Node& node) {
  const Shape lanes = builder.shape(node.input(BERTH_ATTENTION_MASK));
  const Shape out = builder.shape(node.result());
  const int64_t groups = out[1];
  const int64_t heads = groups * out[2];
  const Shape by_head = {lanes[0], lanes[1], heads, out[3]};
  const Value qkv = node.input(BERTH_ATTENTION_QKV);
  const auto shared = [&](int64_t first) {
    const Value own =
        builder.Reshape(builder.Narrow(qkv, 1, first, groups), {out[0], groups, 1, out[3]});
    return builder.Reshape(builder.Broadcast(own, out), by_head);
  };
  return builder.Op(BERTH_OP_DENSE_ATTENTION,
                    {builder.Reshape(builder.Narrow(qkv, 1, 0, heads), by_head),
                     shared(heads),
                     shared(heads + groups),
                     {},
                     node.input(BERTH_ATTENTION_MASK)},
                    node.attributes);
}

Value DenseAttention(GraphBuilder& builder, const Node& node) {
  const auto by_head = [&](size_t operand) {
    return builder.Transpose(node.input(operand), {0, 2, 1, 3});
  };
  const Shape out = builder.shape(node.result());
  const int64_t keys = builder.shape(node.input(BERTH_DENSE_KEYS))[1];
  Value scores =
      builder.Op(BERTH_OP_BATCH_MATMUL, {by_head(BERTH_DENSE_QUERIES), by_head(BERTH_DENSE_KEYS)},
                 {{"transposed", 1.0}});
  scores = builder.Multiply(builder.Reshape(scores, {out[0], out[2], out[1], keys}),
                            builder.Scalar(node.number("scale")));
  scores = AddAny(builder, scores, node.input(BERTH_DENSE_BIAS));
  if (const Value mask = node.input(BERTH_DENSE_MASK))
    scores = Where(builder, builder.Reshape(mask, {out[0], 1, 1, keys}), scores, -HUGE_VAL);
  const Value is_empty =
      builder.Apply(BERTH_FUNCTION_EQUAL, builder.Reduce(BERTH_REDUCTION_MAXIMUM, scores, 3),
                    builder.Scalar(-HUGE_VAL));
  const Value weights =
      builder.Apply(BERTH_FUNCTION_SELECT, is_empty, builder.Scalar(0), builder.Softmax(scores, 3));
  const Value mixed = builder.Op(BERTH_OP_BATCH_MATMUL, {weights, by_head(BERTH_DENSE_VALUES)});
  return builder.Transpose(builder.Reshape(mixed, {out[0], out[2], out[1], out[3]}), {0, 2, 1, 3});
}

Value Softmax(GraphBuilder& builder, const Node& node) {
  const int64_t axis = node.integer("axis");
  Value x = node.input(BERTH_UNARY_X);
  x = builder.Subtract(x, builder.Reduce(BERTH_REDUCTION_MAXIMUM, x, axis));
  const Value powers = builder.Apply(BERTH_FUNCTION_EXP, x);
  const Value sum = builder.Reduce(BERTH_REDUCTION_SUM, powers, axis);
  return node.number("log") != 0 ? builder.Subtract(x, builder.Apply(BERTH_FUNCTION_LOG, sum))
                                 : builder.Divide(powers, sum);
}

Value Pool(GraphBuilder& builder, const Node& node) {
  const Shape out = builder.shape(node.result());
  const int64_t tokens = builder.size(node.input(BERTH_POOL_MASK)) / out[0];
  const Value mask = builder.Reshape(node.input(BERTH_POOL_MASK), {out[0], tokens, 1});
  Value counts = Where(builder, mask, builder.Scalar(1, BERTH_TYPE_I32), 0);
  if (node.number("first") != 0) {
    const Value places = builder.Reshape(Iota(builder, tokens, tokens), {tokens, 1});
    const Value first = builder.Reduce(
        BERTH_REDUCTION_MINIMUM, Where(builder, mask, places, static_cast<double>(tokens)), 1);
    counts = builder.Apply(BERTH_FUNCTION_EQUAL, places, first);
  }
  const Value x = builder.Reshape(node.input(BERTH_POOL_X), {out[0], tokens, out[1]});
  const Value count = builder.Cast(builder.Reduce(BERTH_REDUCTION_SUM, counts, 1), BERTH_TYPE_F32);
  const Value mean =
      builder.Divide(builder.Reduce(BERTH_REDUCTION_SUM, Where(builder, counts, x, 0), 1),
                     builder.Apply(BERTH_FUNCTION_MAXIMUM, count, builder.Scalar(1)));
  if (node.number("unit") == 0) return mean;
  const Value length = builder.Apply(
      BERTH_FUNCTION_SQRT, builder.Reduce(BERTH_REDUCTION_SUM, builder.Multiply(mean, mean), 2));
  return builder.Divide(mean, builder.Apply(BERTH_FUNCTION_MAXIMUM, length, builder.Scalar(1e-12)));
}

Value Concat(GraphBuilder& builder, const Node& node) {
  return builder.Join(std::array{AsRows(builder, node.input(BERTH_CONCAT_LEFT)),
                                 AsRows(builder, node.input(BERTH_CONCAT_RIGHT))},
                      1);
}

Value Mix(GraphBuilder& builder, const Node& node) {
  Value x = node.input(BERTH_MIX_X);
  const Shape shape = builder.shape(x);
  if (const Value gates = node.input(BERTH_MIX_GATES))
    x = builder.Multiply(x, builder.Reshape(gates, {shape[0], shape[1], 1}));
  return AddAny(builder, builder.Reduce(BERTH_REDUCTION_SUM, x, 1), node.input(BERTH_MIX_RESIDUAL));
}

// With zeros before and after an axis, or cropped by a negative amount.
Value Padded(GraphBuilder& builder, Value x, int64_t axis, int64_t before, int64_t after) {
  Shape shape = builder.shape(x);
  const int64_t first = std::max<int64_t>(-before, 0);
  const Value kept =
      builder.Narrow(x, axis, first, shape[axis] - first + std::min<int64_t>(after, 0));
  std::vector<Value> parts;
  for (const int64_t zeros : {before, after}) {
    shape[axis] = zeros;
    if (zeros > 0) parts.push_back(builder.Broadcast(builder.Scalar(0), shape));
  }
  parts.insert(parts.begin() + (before > 0 ? 1 : 0), kept);
  return builder.Join(parts, axis);
}

// Copies each window into a row, and multiplies the rows by the weights of their group.
Value Convolution(GraphBuilder& builder, const Node& node) {
  const auto list = [&](std::string_view name, const Shape& otherwise) {
    return node.list(name).empty() ? otherwise : node.list(name);
  };
  const Value weight = node.input(BERTH_CONVOLUTION_WEIGHT);
  const int64_t groups = node.integer("groups");
  if (builder.type(weight) != BERTH_TYPE_F32 || (groups > 1 && !IsPlain(builder, weight)) ||
      list("input_dilations", {1, 1}) != Shape{1, 1})
    return {};
  const Shape window = list("window", {1, 1});
  const Shape steps = list("strides", {1, 1});
  const Shape dilations = list("dilations", {1, 1});
  const Shape pads = list("pads", {0, 0, 0, 0});
  const Shape out = builder.shape(node.result());
  Value x = node.input(BERTH_CONVOLUTION_X);
  x = Padded(builder, Padded(builder, x, 1, pads[0], pads[2]), 2, pads[1], pads[3]);
  if (!x) return {};
  const Shape strides = StridesOf(builder.shape(x));
  const int64_t channels = builder.shape(x)[3] / groups;
  const int64_t rows = out[0] * out[1] * out[2];
  x = builder.View(x, {groups, out[0], out[1], out[2], window[0], window[1], channels},
                   {channels, strides[0], strides[1] * steps[0], strides[2] * steps[1],
                    strides[1] * dilations[0], strides[2] * dilations[1], 1});
  const int64_t length = window[0] * window[1] * channels;
  if (groups == 1) {
    x = builder.Op(BERTH_OP_MATMUL, {builder.Reshape(x, {rows, length}), weight});
  } else {
    x = builder.Op(BERTH_OP_BATCH_MATMUL,
                   {builder.Reshape(x, {groups, rows, length}),
                    builder.Reshape(weight, {groups, out[3] / groups, length})},
                   {{"transposed", 1.0}});
    x = builder.Transpose(x, {1, 0, 2});
  }
  x = AddAny(builder, builder.Reshape(x, out), node.input(BERTH_CONVOLUTION_BIAS));
  x = AddAny(builder, x, node.input(BERTH_CONVOLUTION_RESIDUAL));
  const auto function = static_cast<uint32_t>(node.integer("function"));
  if (function == BERTH_FUNCTION_IDENTITY) return x;
  return builder.ApplyWith(function, x, node.number("alpha"), node.number("beta"));
}

using Decomposition = std::pair<uint32_t, Value (*)(GraphBuilder&, const Node&)>;
constexpr std::array kDecompositions = {Decomposition{BERTH_OP_EMBED, Embed},
                                        Decomposition{BERTH_OP_GATHER, Gather},
                                        Decomposition{BERTH_OP_RMS_NORM, Norm},
                                        Decomposition{BERTH_OP_LAYER_NORM, Norm},
                                        Decomposition{BERTH_OP_MATMUL, Matmul},
                                        Decomposition{BERTH_OP_GATED_MATMUL, GatedMatmul},
                                        Decomposition{BERTH_OP_ATTENTION, Attention},
                                        Decomposition{BERTH_OP_POOL, Pool},
                                        Decomposition{BERTH_OP_CONCAT, Concat},
                                        Decomposition{BERTH_OP_MIX, Mix},
                                        Decomposition{BERTH_OP_SOFTMAX, Softmax},
                                        Decomposition{BERTH_OP_CONVOLUTION, Convolution},
                                        Decomposition{BERTH_OP_DENSE_ATTENTION, DenseAttention}};

}  // namespace

Value EmitDecomposition(GraphBuilder& builder, const Node& node) {
  const auto* found = std::ranges::find(kDecompositions, node.op, &Decomposition::first);
  const Value result = found != kDecompositions.end() ? found->second(builder, node) : Value{};
  return result ? builder.Reshape(result, builder.shape(node.result())) : Value{};
}

}  // namespace berth
