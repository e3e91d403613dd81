// QuantizeLinear and DequantizeLinear. A pair of them becomes one `quantize`, and a convolution or
// a product of matrices that has such inputs runs on integers.

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "compiler/onnx/ops/table.h"
#include "kernels/window.h"

namespace berth::onnx_import {
namespace {

constexpr int64_t kLevels = 256;

bool IsByte(OnnxType type) { return type == OnnxType::kUint8 || type == OnnxType::kInt8; }
int64_t LowestOf(OnnxType type) { return type == OnnxType::kInt8 ? -kLevels / 2 : 0; }

// The scale or the zero point, so that it broadcasts to input 0.
absl::StatusOr<Value> Spread(Call& call, size_t input) {
  GraphBuilder& builder = call.builder;
  if (!call.has(input)) return builder.Scalar(0, BERTH_TYPE_I32);
  if (call.integer("block_size") != 0) return Unimplemented("blocks are not supported");
  if (SizeOf(call.shape(input)) == 1) return builder.Reshape(call.value(input), {});
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), call.rank()));
  BERTH_RETURN_IF_ERROR(
      call.CheckShape(input, input == 1 ? "scale" : "zero point", {call.shape()[axis]}));
  return builder.Reshape(call.value(input), Along(axis, call.shape()[axis], call.rank()));
}

// The node's one step and zero point, if they are known when compiling.
std::optional<QuantizedSource> KnownGrid(Call& call) {
  if (!call.is_static(1) || (call.has(2) && !call.is_static(2))) return std::nullopt;
  const absl::StatusOr<std::vector<float>> steps = call.Reals(1);
  const absl::StatusOr<int64_t> zero = call.OneInteger(2);
  if (!steps.ok() || !zero.ok() || steps->size() != 1 || !std::isnormal(steps->front()) ||
      steps->front() < 0)
    return std::nullopt;
  return QuantizedSource{call.value(), steps->front(), *zero};
}

absl::Status QuantizeLinear(Call& call) {
  OnnxType type = call.has(2) ? call.type(2) : static_cast<OnnxType>(call.integer("output_dtype"));
  if (type == OnnxType::kUndefined) type = OnnxType::kUint8;
  if (!IsByte(type)) return Unimplemented("the type ", NameOf(type), " is not supported");
  if (call.type() != OnnxType::kFloat || call.type(1) != OnnxType::kFloat ||
      call.integer("precision") > static_cast<int>(OnnxType::kFloat))
    return Unimplemented("it takes only float");
  BERTH_ASSIGN_OR_RETURN(const Value scale, Spread(call, 1));
  BERTH_ASSIGN_OR_RETURN(const Value zero, Spread(call, 2));
  GraphBuilder& builder = call.builder;
  const Value steps = builder.Apply(BERTH_FUNCTION_ROUND, builder.Divide(call.value(), scale));
  const auto lowest = static_cast<double>(LowestOf(type));
  const Value levels =
      builder.ApplyWith(BERTH_FUNCTION_CLIP, builder.Add(steps, builder.Cast(zero, BERTH_TYPE_F32)),
                        lowest, lowest + kLevels - 1);
  BERTH_RETURN_IF_ERROR(call.Give(builder.Cast(levels, BERTH_TYPE_I32), type));
  if (!call.is_static(0)) call.outputs[0].source = KnownGrid(call);
  return absl::OkStatus();
}

absl::Status DequantizeLinear(Call& call) {
  if (call.has(2) && call.type(2) != call.type())
    return Invalid("its zero point does not have its input's type");
  if (call.integer("output_dtype") != 0 &&
      static_cast<OnnxType>(call.integer("output_dtype")) != call.type(1))
    return Unimplemented("its result must have its scale's type");
  BERTH_ASSIGN_OR_RETURN(const Value scale, Spread(call, 1));
  BERTH_ASSIGN_OR_RETURN(const Value zero, Spread(call, 2));
  GraphBuilder& builder = call.builder;
  const std::optional<QuantizedSource> source = call.inputs[0].source;
  const std::optional<QuantizedSource> own = KnownGrid(call);
  if (source && own && source->step == own->step && source->zero == own->zero) {
    return call.Give(builder.ApplyWith(BERTH_FUNCTION_QUANTIZE, source->reals, own->step,
                                       static_cast<double>(LowestOf(call.type()) - own->zero)),
                     call.type(1));
  }
  const Value levels = builder.Subtract(call.value(), zero);
  BERTH_RETURN_IF_ERROR(
      call.Give(builder.Multiply(builder.Cast(levels, BERTH_TYPE_F32), scale), call.type(1)));
  if (!builder.IsStatic(call.outputs[0].value) || !IsByte(call.type())) return absl::OkStatus();
  // With any other zero point, a level might not fit an i8.
  BERTH_ASSIGN_OR_RETURN(const std::string zeros, builder.Evaluate(zero));
  if (std::ranges::all_of(ViewAs<int32_t>(AsBytes(zeros)), [&](int32_t point) {
        return point == LowestOf(call.type()) + kLevels / 2;
      }))
    call.outputs[0].weights = {call.type() == OnnxType::kInt8 ? call.value() : levels, scale};
  return absl::OkStatus();
}

}  // namespace

std::optional<IntegerOperands> FindIntegerOperands(Call& call, int64_t output_axis) {
  GraphBuilder& builder = call.builder;
  const std::optional<QuantizedWeights>& weights = call.inputs[1].weights;
  const Node* quantize = builder.Producer(call.value());
  if (!weights || quantize == nullptr || !quantize->applies(BERTH_FUNCTION_QUANTIZE))
    return std::nullopt;
  const std::array grid = {static_cast<float>(quantize->number("alpha")),
                           static_cast<float>(-quantize->integer("beta"))};
  const int64_t outputs = call.shape(1)[output_axis];
  if (std::cmp_greater(SizeOf(call.shape(1)) / outputs, kMaxExactProducts) ||
      (builder.rank(weights->scales) > 0 &&
       builder.shape(weights->scales) != Along(output_axis, outputs, call.rank(1))))
    return std::nullopt;
  const Value scales = builder.Reshape(weights->scales, {builder.size(weights->scales)});
  return IntegerOperands{weights->levels, builder.Broadcast(scales, {outputs}),
                         builder.Reals({2}, grid)};
}

std::vector<OpImporter> QuantizeOps() {
  return {{"DequantizeLinear", DequantizeLinear, kPlain, "From int8, uint8 or int32. No blocks."},
          {"QuantizeLinear", QuantizeLinear, kPlain, "From float to int8 or uint8. No blocks."}};
}

}  // namespace berth::onnx_import
