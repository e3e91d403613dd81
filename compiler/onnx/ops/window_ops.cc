// Convolution and pooling. ONNX has channels first and Berth's ops have them last, so each op is
// put between two transposes, which passes/layout.cc then cancels.

#include <algorithm>

#include "base/arithmetic.h"
#include "base/utf8.h"
#include "compiler/onnx/ops/table.h"

namespace berth::onnx_import {
namespace {

// Along rows and columns. An op of one dimension has a single row.
struct Window {
  int64_t reach(size_t axis) const { return (size[axis] - 1) * dilations[axis] + 1; }
  Attributes attributes() const {
    return {{"window", size}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  Shape inputs;
  Shape size;
  Shape strides;
  Shape dilations;
  Shape pads;  // Before both axes, and then after both.
};

// A list with one value for each spatial axis, as one with two.
absl::StatusOr<Shape> PerAxis(const Call& call, std::string_view name, Shape given, int64_t least) {
  if (given.empty()) return Shape(2, least);
  if (std::ssize(given) != call.rank() - 2 || std::ranges::min(given) < least)
    return Invalid("its ", name, " cannot be ", ShapeText(given));
  if (given.size() == 1) given.insert(given.begin(), least);
  return given;
}

absl::StatusOr<Shape> PerAxis(const Call& call, std::string_view name, int64_t least) {
  return PerAxis(call, name, call.attribute(name).integers, least);
}

bool PadsToSameSize(const Call& call) { return call.text("auto_pad").starts_with("SAME_"); }

void SplitPad(const Call& call, size_t axis, int64_t total, Window& window) {
  // Rounds down, also below zero.
  const int64_t half = total >> 1;
  window.pads[axis] = call.text("auto_pad") == "SAME_UPPER" ? half : total - half;
  window.pads[axis + 2] = total - window.pads[axis];
}

absl::StatusOr<Window> ReadWindow(const Call& call, const Shape& size) {
  Window window;
  BERTH_ASSIGN_OR_RETURN(window.inputs,
                         PerAxis(call, "input", Part(call.shape(), 2, call.rank()), 1));
  BERTH_ASSIGN_OR_RETURN(window.size, PerAxis(call, "kernel_shape", size, 1));
  BERTH_ASSIGN_OR_RETURN(window.strides, PerAxis(call, "strides", 1));
  BERTH_ASSIGN_OR_RETURN(window.dilations, PerAxis(call, "dilations", 1));
  const std::string& rule = call.text("auto_pad");
  if (rule != "NOTSET" && rule != "VALID" && rule != "SAME_UPPER" && rule != "SAME_LOWER")
    return Invalid("there is no auto_pad ", Quoted(rule));
  const Shape pads = rule == "NOTSET" ? call.attribute("pads").integers : Shape{};
  const int64_t half = std::ssize(pads) / 2;
  if (pads.size() % 2 != 0) return Invalid("its pads cannot be ", ShapeText(pads));
  BERTH_ASSIGN_OR_RETURN(window.pads, PerAxis(call, "pads", Part(pads, 0, half), 0));
  BERTH_ASSIGN_OR_RETURN(const Shape after, PerAxis(call, "pads", Part(pads, half, 2 * half), 0));
  window.pads.insert(window.pads.end(), after.begin(), after.end());
  if (std::max(window.reach(0), window.reach(1)) > INT32_MAX)
    return Invalid("its window is too large");
  for (size_t axis = 0; PadsToSameSize(call) && axis < 2; ++axis) {
    const int64_t outputs = DivideRoundingUp(window.inputs[axis], window.strides[axis]);
    const int64_t covered = (outputs - 1) * window.strides[axis] + window.reach(axis);
    SplitPad(call, axis, std::max<int64_t>(covered - window.inputs[axis], 0), window);
  }
  return window;
}

Value ChannelsLast(Call& call, const Window& window) {
  const Shape shape = {call.shape()[0], call.shape()[1], window.inputs[0], window.inputs[1]};
  return call.builder.Transpose(call.builder.Reshape(call.value(), shape), {0, 2, 3, 1});
}

// Adds the bias, if there is one.
absl::Status GiveChannelsFirst(Call& call, Value result) {
  GraphBuilder& builder = call.builder;
  if (call.has(2)) result = builder.Add(result, call.value(2));
  result = builder.Transpose(result, {0, 3, 1, 2});
  BERTH_RETURN_IF_ERROR(builder.status());
  Shape shape = builder.shape(result);
  if (call.rank() == 3) shape.erase(shape.begin() + 2);
  return call.Give(builder.Reshape(result, shape));
}

absl::StatusOr<Window> ReadConvolution(const Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckRank(0, 3, 4));
  BERTH_RETURN_IF_ERROR(call.CheckRank(1, call.rank(), call.rank()));
  BERTH_RETURN_IF_ERROR(call.CheckSameTypes());
  if (!call.is_static(1))
    return Unimplemented("its weight ", Quoted(call.node.inputs[1]), " must be a constant");
  const int64_t groups = call.integer("group");
  if (groups < 1 || call.shape(1)[0] % groups != 0)
    return Invalid("its weight ", ShapeText(call.shape(1)), " does not make ", groups, " groups");
  const Shape size = Part(call.shape(1), 2, call.rank());
  if (call.has_attribute("kernel_shape") && call.attribute("kernel_shape").integers != size)
    return Invalid("its kernel_shape is not that of its weight ", ShapeText(call.shape(1)));
  return ReadWindow(call, size);
}

absl::Status CheckChannels(const Call& call, int64_t inputs, int64_t outputs) {
  if (inputs == call.shape()[1]) return call.CheckShape(2, "bias", {outputs});
  return Invalid("its weight ", ShapeText(call.shape(1)), " is for ", inputs,
                 " channels, and its input has ", call.shape()[1]);
}

absl::Status Conv(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const Window window, ReadConvolution(call));
  const int64_t groups = call.integer("group");
  const int64_t outputs = call.shape(1)[0];
  const int64_t channels = call.shape(1)[1];
  BERTH_RETURN_IF_ERROR(CheckChannels(call, channels * groups, outputs));
  GraphBuilder& builder = call.builder;
  const std::optional<IntegerOperands> integers = FindIntegerOperands(call, 0);
  const int64_t taps = SizeOf(window.size);
  Value weight =
      builder.Reshape(integers ? integers->levels : call.value(1), {outputs, channels, taps});
  if (taps > 1 && channels > 1) weight = builder.Transpose(weight, {0, 2, 1});
  weight = builder.Reshape(weight, {outputs, taps * channels});

  std::vector<Value> operands = {ChannelsLast(call, window), weight};
  if (integers) {
    operands[1] = builder.Cast(weight, BERTH_TYPE_I8);
    operands.insert(operands.end(), {{}, {}, {}, integers->scales, integers->quantization});
  }
  Attributes attributes = window.attributes();
  attributes["groups"] = static_cast<double>(groups);
  return GiveChannelsFirst(call, builder.Op(BERTH_OP_CONVOLUTION, operands, attributes));
}

// A convolution of the input spread out by the strides, with the window turned around.
absl::Status ConvTranspose(Call& call) {
  BERTH_ASSIGN_OR_RETURN(Window window, ReadConvolution(call));
  const int64_t groups = call.integer("group");
  const int64_t channels = call.shape(1)[0] / groups;
  const int64_t outputs = call.shape(1)[1];
  BERTH_RETURN_IF_ERROR(CheckChannels(call, channels * groups, outputs * groups));
  BERTH_ASSIGN_OR_RETURN(const Shape extra, PerAxis(call, "output_padding", 0));
  BERTH_ASSIGN_OR_RETURN(const Shape wanted, PerAxis(call, "output_shape", 1));
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t spread = window.inputs[axis] * window.strides[axis];
    const int64_t whole = spread - window.strides[axis] + window.reach(axis) + extra[axis];
    if (call.has_attribute("output_shape") || PadsToSameSize(call)) {
      const int64_t total = whole - (call.has_attribute("output_shape") ? wanted[axis] : spread);
      SplitPad(call, axis, std::max<int64_t>(total, 0), window);
      window.pads[axis + 2] += std::min<int64_t>(total, 0);
    }
    window.pads[axis] = window.reach(axis) - 1 - window.pads[axis];
    window.pads[axis + 2] = window.reach(axis) - 1 - window.pads[axis + 2] + extra[axis];
  }
  const Shape spacing = std::exchange(window.strides, {1, 1});
  Attributes attributes = window.attributes();
  attributes["input_dilations"] = spacing;
  attributes["groups"] = static_cast<double>(groups);

  GraphBuilder& builder = call.builder;
  const int64_t taps = SizeOf(window.size);
  const Value turned =
      builder.View(call.value(1), {groups, outputs, taps, channels},
                   {channels * outputs * taps, taps, -1, outputs * taps}, taps - 1);
  const Value weight = builder.Reshape(turned, {groups * outputs, taps * channels});
  return GiveChannelsFirst(
      call, builder.Op(BERTH_OP_CONVOLUTION, {ChannelsLast(call, window), weight}, attributes));
}

template <bool kAverages>
absl::Status Pool(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckRank(0, 3, 4));
  if (call.wants(1)) return Unimplemented("its output of indices is not supported");
  BERTH_ASSIGN_OR_RETURN(const Window window,
                         ReadWindow(call, call.attribute("kernel_shape").integers));
  Attributes attributes = window.attributes();
  attributes["average"] = kAverages ? 1.0 : 0.0;
  attributes["count_pads"] = call.integer("count_include_pad") != 0 ? 1.0 : 0.0;
  attributes["ceil"] = call.integer("ceil_mode") != 0 ? 1.0 : 0.0;
  GraphBuilder& builder = call.builder;
  const Value x = builder.Cast(ChannelsLast(call, window), BERTH_TYPE_F32);
  return GiveChannelsFirst(call, builder.Cast(builder.Op(BERTH_OP_WINDOW_POOL, {x}, attributes),
                                              ComputeTypeOf(call.type())));
}

}  // namespace

std::vector<OpImporter> WindowOps() {
  constexpr std::string_view kConvolution = "In one or two dimensions. The weight is constant.";
  return {
      {"AveragePool", Pool<true>, kPlain, "In one or two dimensions."},
      {"Conv", Conv, kPlain, kConvolution},
      {"ConvTranspose", ConvTranspose, kPlain, kConvolution},
      {"MaxPool", Pool<false>, kPlain, "In one or two dimensions. No indices."},
  };
}

}  // namespace berth::onnx_import
