// Resize, as one table of sources and weights for each axis that changes.

#include <algorithm>
#include <cmath>

#include "base/utf8.h"
#include "compiler/onnx/ops/table.h"
#include "kernels/tensor.h"

namespace berth::onnx_import {
namespace {

struct ResizedAxis {
  int64_t axis = 0;
  int64_t inputs = 1;
  int64_t outputs = 1;
  float scale = 1;
  bool is_exact = true;  // Whether `outputs` is `inputs` times `scale`, with no rounding.
};

absl::StatusOr<std::vector<ResizedAxis>> ReadAxes(Call& call) {
  std::vector<int64_t> axes = call.attribute("axes").integers;
  BERTH_ASSIGN_OR_RETURN(axes,
                         ResolveAxes(axes.empty() ? AllAxes(call.rank()) : axes, call.rank()));
  BERTH_ASSIGN_OR_RETURN(std::vector<float> scales, call.Reals(2));
  BERTH_ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, call.Integers(3));
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size())
    return Invalid("it needs either a scale or a size for each of ", axes.size(), " axes");
  for (size_t i = 0; i < sizes.size(); ++i)
    scales.push_back(static_cast<float>(sizes[i]) / static_cast<float>(call.shape()[axes[i]]));
  const std::string& policy = call.text("keep_aspect_ratio_policy");
  const bool keeps_ratio = !sizes.empty() && (policy == "not_larger" || policy == "not_smaller");
  if (keeps_ratio)
    std::ranges::fill(scales,
                      policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));

  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t inputs = call.shape()[axes[i]];
    const float length = sizes.empty() || keeps_ratio ? scales[i] * static_cast<float>(inputs)
                                                      : static_cast<float>(sizes[i]);
    const float outputs = keeps_ratio ? std::round(length) : std::floor(length);
    if (std::isnan(outputs) || outputs < 1 || outputs > kMaxDimension)
      return Invalid("axis ", axes[i], " cannot have the length ", outputs);
    if (scales[i] != 1)
      resized.push_back(
          {axes[i], inputs, static_cast<int64_t>(outputs), scales[i], outputs == length});
  }
  return resized;
}

// Where each output lies among the inputs. In f32, so that ties fall as in ONNX Runtime.
absl::StatusOr<std::vector<float>> Coordinates(const std::string& rule, const ResizedAxis& axis) {
  const auto inputs = static_cast<float>(axis.inputs);
  const auto outputs = static_cast<float>(axis.outputs);
  // ONNX's tests and ONNX Runtime disagree about this case.
  if (rule == "align_corners" && !axis.is_exact)
    return Unimplemented("align_corners needs scales that give whole sizes");
  std::vector<float> coordinates;
  for (int64_t output = 0; output < axis.outputs; ++output) {
    const auto x = static_cast<float>(output);
    const float centre = (x + 0.5F) / axis.scale - 0.5F;
    if (rule == "half_pixel") {
      coordinates.push_back(centre);
    } else if (rule == "half_pixel_symmetric") {
      coordinates.push_back(centre + inputs / 2 * (1 - outputs / (axis.scale * inputs)));
    } else if (rule == "pytorch_half_pixel") {
      coordinates.push_back(axis.outputs > 1 ? centre : 0);
    } else if (rule == "align_corners") {
      coordinates.push_back(axis.outputs > 1 ? x * (inputs - 1) / (outputs - 1) : 0);
    } else if (rule == "asymmetric") {
      coordinates.push_back(x / axis.scale);
    } else {
      return Unimplemented("the coordinate_transformation_mode ", Quoted(rule),
                           " is not supported");
    }
  }
  return coordinates;
}

int32_t Inside(double index, const ResizedAxis& axis) {
  return static_cast<int32_t>(std::clamp(index, 0.0, static_cast<double>(axis.inputs - 1)));
}

Value Nearest(Call& call, Value x, const ResizedAxis& axis, const std::vector<float>& coordinates) {
  const std::string& rule = call.text("nearest_mode");
  std::vector<int32_t> ids;
  for (const double at : coordinates) {
    if (rule == "floor" || rule == "round_prefer_ceil") {
      ids.push_back(Inside(std::floor(rule == "floor" ? at : at + 0.5), axis));
    } else if (rule == "ceil" || rule == "round_prefer_floor") {
      ids.push_back(Inside(std::ceil(rule == "ceil" ? at : at - 0.5), axis));
    } else {
      return call.builder.Fail(Invalid("there is no nearest_mode ", Quoted(rule)));
    }
  }
  return call.builder.Take(x, call.builder.Integers({axis.outputs}, ids), axis.axis);
}

// Keys's cubic kernel.
double Cubic(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

Value Interpolate(Call& call, Value x, const ResizedAxis& axis,
                  const std::vector<float>& coordinates) {
  const bool is_cubic = call.text("mode") == "cubic";
  const double squeeze = call.integer("antialias") != 0 ? std::min(axis.scale, 1.0F) : 1;
  const auto radius = static_cast<int64_t>(std::ceil((is_cubic ? 2 : 1) / squeeze));
  if (2 * radius * axis.outputs > kMaxDimension)
    return call.builder.Fail(Unimplemented("axis ", axis.axis, " is too long"));
  const double coefficient = call.real("cubic_coeff_a");
  const bool excludes_outside = call.integer("exclude_outside") != 0;
  std::vector<int32_t> ids;
  std::vector<float> weights;
  for (const double at : coordinates) {
    double total = 0;
    for (int64_t tap = 1 - radius; tap <= radius; ++tap) {
      const double source = std::floor(at) + static_cast<double>(tap);
      const double distance = std::abs(source - at) * squeeze;
      double weight = is_cubic ? Cubic(distance, coefficient) : std::max(1 - distance, 0.0);
      if (excludes_outside && Inside(source, axis) != source) weight = 0;
      ids.push_back(weight != 0 ? Inside(source, axis) : -1);
      weights.push_back(static_cast<float>(weight));
      total += weight;
    }
    for (float& weight : std::span(weights).last(2 * radius)) weight /= static_cast<float>(total);
  }
  GraphBuilder& builder = call.builder;
  const Shape table = {axis.outputs, 2 * radius};
  const Value sources = builder.Integers(table, ids);
  return builder.Resize(x, axis.axis, sources, builder.Reals(table, weights));
}

absl::Status Resize(Call& call) {
  if (!call.has(0)) return Unimplemented("its input has no elements");
  const std::string& mode = call.text("mode");
  if (mode != "nearest" && mode != "linear" && mode != "cubic")
    return Invalid("there is no mode ", Quoted(mode));
  const std::string& rule = call.text("coordinate_transformation_mode");
  BERTH_RETURN_IF_ERROR(Coordinates(rule, {}).status());
  BERTH_ASSIGN_OR_RETURN(const std::vector<ResizedAxis> axes, ReadAxes(call));
  Value x = call.value();
  for (const ResizedAxis& axis : axes) {
    BERTH_ASSIGN_OR_RETURN(const std::vector<float> coordinates, Coordinates(rule, axis));
    x = (mode == "nearest" ? Nearest : Interpolate)(call, x, axis, coordinates);
  }
  return call.Give(x);
}

}  // namespace

std::vector<OpImporter> ResizeOps() {
  return {{"Resize", Resize, kTakesEmpty,
           "The scales or sizes are constant. No `tf_crop_and_resize` or `tf_half_pixel_for_nn`. "
           "With `align_corners`, scales give whole sizes."}};
}

}  // namespace berth::onnx_import
