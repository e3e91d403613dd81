// Ops that work on each element by itself.

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/bytes.h"
#include "compiler/onnx/ops/table.h"

namespace berth::onnx_import {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Bytes wrap around. Halves are not rounded between ops.
absl::Status GiveWrapped(Call& call, Value result) {
  const bool is_byte = call.type() == OnnxType::kUint8 || call.type() == OnnxType::kInt8;
  return call.Give(is_byte ? call.Convert(result, call.type()) : result);
}

template <uint32_t kFunction>
absl::Status Unary(Call& call) {
  return call.Give(
      call.builder.ApplyWith(kFunction, call.value(), call.real("alpha"), call.real("beta")));
}

// Refuses int64 constants whose result an i32 does not hold.
absl::Status CheckRange(Call& call, uint32_t function, Value a, Value b) {
  GraphBuilder& builder = call.builder;
  if (call.type() != OnnxType::kInt64 || !builder.IsStatic(a) || !builder.IsStatic(b) ||
      (function != BERTH_FUNCTION_ADD && function != BERTH_FUNCTION_SUBTRACT &&
       function != BERTH_FUNCTION_MULTIPLY))
    return absl::OkStatus();
  const Value reals =
      builder.Apply(function, builder.Cast(a, BERTH_TYPE_F32), builder.Cast(b, BERTH_TYPE_F32));
  BERTH_RETURN_IF_ERROR(builder.status());
  if (builder.size(reals) > kMaxConstantElements) return absl::OkStatus();  // Give() refuses it.
  BERTH_ASSIGN_OR_RETURN(const std::string bytes, builder.Evaluate(reals));
  if (std::ranges::all_of(ViewAs<float>(AsBytes(bytes)),
                          [](float value) { return std::abs(value) < 0x1p31F; }))
    return absl::OkStatus();
  return Unimplemented("its int64 result is beyond the range of int32, which Berth computes in");
}

// Of all inputs, from left to right.
template <uint32_t kFunction>
absl::Status Combine(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckSameTypes());
  Value result = call.value();
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    BERTH_RETURN_IF_ERROR(CheckRange(call, kFunction, result, call.value(i)));
    result = call.builder.Apply(kFunction, result, call.value(i));
  }
  return GiveWrapped(call, result);
}

template <uint32_t kFunction, size_t kFirst>
absl::Status Compare(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckSameTypes());
  return call.Give(call.builder.Apply(kFunction, call.value(kFirst), call.value(1 - kFirst)),
                   OnnxType::kBool);
}

absl::Status Mean(Call& call) {
  BERTH_RETURN_IF_ERROR(Combine<BERTH_FUNCTION_ADD>(call));
  Value& sum = call.outputs[0].value;
  sum = call.builder.Divide(sum, call.builder.Scalar(static_cast<double>(call.inputs.size())));
  return call.builder.status();
}

absl::Status Abs(Call& call) {
  return GiveWrapped(call, call.builder.Apply(BERTH_FUNCTION_ABS, call.value()));
}

absl::Status Neg(Call& call) {
  return GiveWrapped(call, call.builder.Multiply(call.value(), call.Number(-1, call.value())));
}

absl::Status Reciprocal(Call& call) {
  return call.Give(call.builder.Divide(call.builder.Scalar(1), call.value()));
}

absl::Status Not(Call& call) { return call.Give(call.Not(call.value())); }

absl::Status BitwiseNot(Call& call) {
  return GiveWrapped(call, call.builder.Apply(BERTH_FUNCTION_BIT_XOR, call.value(),
                                              call.builder.Scalar(-1, BERTH_TYPE_I32)));
}

absl::Status BitShift(Call& call) {
  if (call.type() != OnnxType::kUint8) return Unimplemented("it takes only uint8");
  return call.text("direction") == "LEFT" ? Combine<BERTH_FUNCTION_SHIFT_LEFT>(call)
                                          : Combine<BERTH_FUNCTION_SHIFT_RIGHT>(call);
}

absl::Status IsNan(Call& call) {
  return call.Give(call.Not(call.builder.Apply(BERTH_FUNCTION_EQUAL, call.value(), call.value())),
                   OnnxType::kBool);
}

absl::Status IsInf(Call& call) {
  GraphBuilder& builder = call.builder;
  // Nothing equals a NaN.
  const auto equals = [&](std::string_view flag, double infinity) {
    return builder.Apply(BERTH_FUNCTION_EQUAL, call.value(),
                         builder.Scalar(call.integer(flag) != 0 ? infinity : std::nan("")));
  };
  const Value positive = equals("detect_positive", kInfinity);
  return call.Give(
      builder.Apply(BERTH_FUNCTION_BIT_OR, positive, equals("detect_negative", -kInfinity)),
      OnnxType::kBool);
}

absl::Status Gelu(Call& call) {
  return call.text("approximate") == "tanh" ? Unary<BERTH_FUNCTION_GELU_TANH>(call)
                                            : Unary<BERTH_FUNCTION_GELU_ERF>(call);
}

absl::Status PRelu(Call& call) {
  GraphBuilder& builder = call.builder;
  const Value x = call.value();
  const Value is_negative = builder.Apply(BERTH_FUNCTION_LESS, x, call.Number(0, x));
  const Value scaled = builder.Multiply(x, builder.Broadcast(call.value(1), call.shape()));
  return call.Give(builder.Apply(BERTH_FUNCTION_SELECT, is_negative, scaled, x));
}

// The only element of a real input that is known when compiling, if it is finite.
std::optional<float> KnownReal(Call& call, size_t input) {
  if (!call.is_static(input) || SizeOf(call.shape(input)) != 1) return std::nullopt;
  const absl::StatusOr<std::vector<float>> values = call.Reals(input);
  if (!values.ok() || !std::isfinite(values->front())) return std::nullopt;
  return values->front();
}

absl::Status Clip(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckSameTypes());
  GraphBuilder& builder = call.builder;
  const std::optional<float> least = KnownReal(call, 1);
  const std::optional<float> most = KnownReal(call, 2);
  if (least && most)
    return call.Give(builder.ApplyWith(BERTH_FUNCTION_CLIP, call.value(), *least, *most));
  Value x = call.value();
  if (call.has(1)) x = builder.Apply(BERTH_FUNCTION_MAXIMUM, x, builder.Reshape(call.value(1), {}));
  if (call.has(2)) x = builder.Apply(BERTH_FUNCTION_MINIMUM, x, builder.Reshape(call.value(2), {}));
  return call.Give(x);
}

absl::Status Mod(Call& call) {
  if (call.integer("fmod") != 0) return Combine<BERTH_FUNCTION_REMAINDER>(call);
  if (ComputeTypeOf(call.type()) != BERTH_TYPE_I32) return Invalid("on reals it needs fmod=1");
  // The result has the divisor's sign.
  GraphBuilder& builder = call.builder;
  const Value divisor = call.value(1);
  const Value rest = builder.Apply(BERTH_FUNCTION_REMAINDER, call.value(), divisor);
  const Value sign = builder.Apply(BERTH_FUNCTION_SIGN, rest);
  const Value signs = builder.Multiply(sign, builder.Apply(BERTH_FUNCTION_SIGN, divisor));
  const Value differ = builder.Apply(BERTH_FUNCTION_LESS, signs, call.Number(0, rest));
  return call.Give(builder.Add(rest, builder.Multiply(differ, divisor)));
}

absl::Status Pow(Call& call) {
  GraphBuilder& builder = call.builder;
  const Value x = call.value();
  if (builder.type(x) != BERTH_TYPE_F32) return Unimplemented("its base must be a real number");
  const Value exponent = call.Convert(call.value(1), OnnxType::kFloat);
  call.inputs[1] = {OnnxType::kFloat, call.shape(1), exponent};
  const float whole = call.rank(1) <= call.rank(0) ? KnownReal(call, 1).value_or(0) : 0;
  if (whole == 2) return call.Give(builder.Multiply(x, x));
  if (whole == 3) return call.Give(builder.Multiply(builder.Multiply(x, x), x));
  return call.Give(builder.Apply(BERTH_FUNCTION_POWER, x, exponent));
}

absl::Status Where(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckSameTypes(1));
  return call.Give(
      call.builder.Apply(BERTH_FUNCTION_SELECT, call.value(0), call.value(1), call.value(2)),
      call.type(1));
}

absl::Status CastTo(Call& call, OnnxType type) {
  if (!call.has(0)) return call.GiveEmpty(call.shape(), type);
  if (type == call.type()) return call.Give(call.value());
  if (call.inputs[0].is_clamped)
    return Unimplemented("its int64 input is beyond the range of int32, which Berth computes in");
  return call.Give(call.Convert(call.value(), type), type);
}

absl::Status Cast(Call& call) { return CastTo(call, static_cast<OnnxType>(call.integer("to"))); }
absl::Status CastLike(Call& call) { return CastTo(call, call.type(1)); }

absl::Status Identity(Call& call) {
  call.outputs.push_back(call.inputs[0]);
  return absl::OkStatus();
}

absl::Status Dropout(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const int64_t is_training, call.OneInteger(2));
  if (is_training != 0) return Unimplemented("training mode is not supported");
  BERTH_RETURN_IF_ERROR(Identity(call));
  return call.Give(call.builder.Broadcast(call.builder.Scalar(1, BERTH_TYPE_I32), call.shape()),
                   OnnxType::kBool);
}

}  // namespace

std::vector<OpImporter> ElementwiseOps() {
  return {
      {"Abs", Abs},
      {"Acos", Unary<BERTH_FUNCTION_ACOS>},
      {"Acosh", Unary<BERTH_FUNCTION_ACOSH>},
      {"Add", Combine<BERTH_FUNCTION_ADD>},
      {"And", Combine<BERTH_FUNCTION_BIT_AND>},
      {"Asin", Unary<BERTH_FUNCTION_ASIN>},
      {"Asinh", Unary<BERTH_FUNCTION_ASINH>},
      {"Atan", Unary<BERTH_FUNCTION_ATAN>},
      {"Atanh", Unary<BERTH_FUNCTION_ATANH>},
      {"BitShift", BitShift, kPlain, "Only uint8."},
      {"BitwiseAnd", Combine<BERTH_FUNCTION_BIT_AND>},
      {"BitwiseNot", BitwiseNot},
      {"BitwiseOr", Combine<BERTH_FUNCTION_BIT_OR>},
      {"BitwiseXor", Combine<BERTH_FUNCTION_BIT_XOR>},
      {"Cast", Cast, kTakesEmpty | kMoves},
      {"CastLike", CastLike, kTakesEmpty | kMoves},
      {"Ceil", Unary<BERTH_FUNCTION_CEIL>},
      {"Clip", Clip, kTakesBounds},
      {"Cos", Unary<BERTH_FUNCTION_COS>},
      {"Cosh", Unary<BERTH_FUNCTION_COSH>},
      {"Div", Combine<BERTH_FUNCTION_DIVIDE>},
      {"Dropout", Dropout, kPlain, "Not in training mode."},
      {"Elu", Unary<BERTH_FUNCTION_ELU>},
      {"Equal", Compare<BERTH_FUNCTION_EQUAL, 0>},
      {"Erf", Unary<BERTH_FUNCTION_ERF>},
      {"Exp", Unary<BERTH_FUNCTION_EXP>},
      {"Floor", Unary<BERTH_FUNCTION_FLOOR>},
      {"Gelu", Gelu},
      {"Greater", Compare<BERTH_FUNCTION_LESS, 1>},
      {"GreaterOrEqual", Compare<BERTH_FUNCTION_LESS_EQUAL, 1>},
      {"HardSigmoid", Unary<BERTH_FUNCTION_HARD_SIGMOID>},
      {"HardSwish", Unary<BERTH_FUNCTION_HARD_SWISH>},
      {"Identity", Identity, kTakesEmpty | kMoves},
      {"IsInf", IsInf},
      {"IsNaN", IsNan},
      {"LeakyRelu", Unary<BERTH_FUNCTION_LEAKY_RELU>},
      {"Less", Compare<BERTH_FUNCTION_LESS, 0>},
      {"LessOrEqual", Compare<BERTH_FUNCTION_LESS_EQUAL, 0>},
      {"Log", Unary<BERTH_FUNCTION_LOG>},
      {"Max", Combine<BERTH_FUNCTION_MAXIMUM>, kMoves},
      {"Mean", Mean},
      {"Min", Combine<BERTH_FUNCTION_MINIMUM>, kMoves},
      {"Mod", Mod},
      {"Mul", Combine<BERTH_FUNCTION_MULTIPLY>},
      {"Neg", Neg},
      {"Not", Not},
      {"Or", Combine<BERTH_FUNCTION_BIT_OR>},
      {"PRelu", PRelu},
      {"Pow", Pow, kPlain, "The base is a real number."},
      {"Reciprocal", Reciprocal},
      {"Relu", Unary<BERTH_FUNCTION_RELU>, kPlain, "Only real numbers."},
      {"Round", Unary<BERTH_FUNCTION_ROUND>},
      {"Sigmoid", Unary<BERTH_FUNCTION_SIGMOID>},
      {"Sign", Unary<BERTH_FUNCTION_SIGN>},
      {"Sin", Unary<BERTH_FUNCTION_SIN>},
      {"Sinh", Unary<BERTH_FUNCTION_SINH>},
      {"Softplus", Unary<BERTH_FUNCTION_SOFTPLUS>},
      {"Sqrt", Unary<BERTH_FUNCTION_SQRT>},
      {"Sub", Combine<BERTH_FUNCTION_SUBTRACT>},
      {"Sum", Combine<BERTH_FUNCTION_ADD>},
      {"Tan", Unary<BERTH_FUNCTION_TAN>},
      {"Tanh", Unary<BERTH_FUNCTION_TANH>},
      {"Where", Where, kMoves},
      {"Xor", Combine<BERTH_FUNCTION_BIT_XOR>},
  };
}

}  // namespace berth::onnx_import
