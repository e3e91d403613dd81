#include "compiler/onnx/ops/call.h"

#include <algorithm>
#include <numeric>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"
#include "base/bytes.h"
#include "base/utf8.h"
#include "kernels/tensor.h"

namespace berth::onnx_import {
namespace {

// Of a list of shapes, axes or scales.
constexpr int64_t kMaxListLength = 1 << 16;

}  // namespace

const OnnxAttribute& Call::attribute(std::string_view name) const {
  static const absl::NoDestructor<OnnxAttribute> kUnset;
  const auto found = node.attributes.find(name);
  return found != node.attributes.end() ? found->second : *kUnset;
}

int64_t Call::integer(std::string_view name, int64_t fallback) const {
  return attribute(name).integers.empty() ? fallback : attribute(name).integers[0];
}

float Call::real(std::string_view name) const {
  return attribute(name).reals.empty() ? 0 : attribute(name).reals[0];
}

absl::StatusOr<std::string> Call::Evaluate(size_t input, uint32_t compute_type) {
  if (!has(input)) return "";
  const std::string label = "its input " + Quoted(node.inputs[input]);
  if (!is_static(input)) {
    return Unimplemented(label,
                         " depends on the model's data, and must be known when compiling: it "
                         "decides a shape or a setting");
  }
  if (ComputeTypeOf(type(input)) != compute_type)
    return Invalid(label, " cannot be of type ", NameOf(type(input)));
  if (SizeOf(shape(input)) > kMaxListLength)
    return Invalid(label, " has more than ", kMaxListLength, " elements");
  return builder.Evaluate(value(input));
}

absl::StatusOr<std::vector<int64_t>> Call::Integers(size_t input) {
  BERTH_ASSIGN_OR_RETURN(const std::string bytes, Evaluate(input, BERTH_TYPE_I32));
  const std::span values = ViewAs<int32_t>(AsBytes(bytes));
  return std::vector<int64_t>(values.begin(), values.end());
}

absl::StatusOr<std::vector<float>> Call::Reals(size_t input) {
  BERTH_ASSIGN_OR_RETURN(const std::string bytes, Evaluate(input, BERTH_TYPE_F32));
  const std::span values = ViewAs<float>(AsBytes(bytes));
  return std::vector<float>(values.begin(), values.end());
}

absl::StatusOr<int64_t> Call::OneInteger(size_t input, int64_t fallback) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<int64_t> values, Integers(input));
  if (values.size() > 1) return Invalid("its input ", Quoted(node.inputs[input]), " is a list");
  return values.empty() ? fallback : values[0];
}

absl::StatusOr<std::vector<int64_t>> Call::Integers(size_t input, std::string_view name) {
  if (has_attribute(name)) return attribute(name).integers;
  return Integers(input);
}

absl::Status Call::CheckRank(size_t input, int64_t least, int64_t most) const {
  if (rank(input) >= least && rank(input) <= most) return absl::OkStatus();
  return Unimplemented("its input ", Quoted(node.inputs[input]), " is ", ShapeText(shape(input)),
                       ", and must have ", least, least < most ? absl::StrCat(" to ", most) : "",
                       " dimensions");
}

absl::Status Call::CheckShape(size_t input, std::string_view what, const Shape& wanted) const {
  if (!has(input) || shape(input) == wanted) return absl::OkStatus();
  return Invalid("its ", what, " is ", ShapeText(shape(input)), ", and must be ",
                 ShapeText(wanted));
}

absl::Status Call::CheckSameTypes(size_t first) const {
  for (size_t i = first; i < inputs.size(); ++i) {
    if (type(i) != type(first) && type(i) != OnnxType::kUndefined)
      return Invalid("it mixes the types ", NameOf(type(first)), " and ", NameOf(type(i)));
  }
  return absl::OkStatus();
}

Value Call::Indices(int64_t count, int64_t axis, int64_t dimensions) {
  if (count < 1 || count > kMaxDimension)
    return builder.Fail(Unimplemented("a dimension must be from 1 to ", kMaxDimension));
  std::vector<int32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return builder.Integers(Along(axis, count, dimensions), indices);
}

Value Call::Not(Value truths) {
  return builder.Apply(BERTH_FUNCTION_BIT_XOR, truths, builder.Scalar(1, BERTH_TYPE_I32));
}

Value Call::Convert(Value x, OnnxType type) {
  const uint32_t compute_type = ComputeTypeOf(type);
  if (compute_type == 0)
    return builder.Fail(Unimplemented("the type ", NameOf(type), " is not supported"));
  if (type != OnnxType::kInt64 && type != OnnxType::kDouble && builder.type(x) != PortTypeOf(type))
    x = builder.Cast(x, PortTypeOf(type));
  return builder.type(x) == compute_type ? x : builder.Cast(x, compute_type);
}

absl::Status Call::Give(Value result, OnnxType result_type) {
  BERTH_RETURN_IF_ERROR(builder.status());
  if (!result || builder.type(result) != ComputeTypeOf(result_type))
    return Unimplemented("it cannot give a result of type ", NameOf(result_type),
                         " from these inputs");
  const int64_t limit = builder.IsStatic(result) ? kMaxConstantElements : int64_t{INT32_MAX};
  if (builder.size(result) > limit) {
    return Unimplemented("its result ", ShapeText(builder.shape(result)), " has more than ", limit,
                         " elements");
  }
  outputs.push_back({result_type, builder.shape(result), result});
  return absl::OkStatus();
}

absl::Status Call::GiveEmpty(Shape result_shape, OnnxType result_type) {
  if (result_shape.size() > BERTH_MAX_VIEW_RANK || std::ranges::count(result_shape, 0) == 0 ||
      std::ranges::min(result_shape) < 0 || std::ranges::max(result_shape) > INT32_MAX)
    return Invalid("its result cannot have the shape ", ShapeText(result_shape));
  outputs.push_back({result_type, std::move(result_shape)});
  return absl::OkStatus();
}

absl::Status Call::GiveIntegers(Shape result_shape, const std::vector<int64_t>& integers) {
  if (integers.empty()) return GiveEmpty(std::move(result_shape), OnnxType::kInt64);
  const std::vector<int32_t> narrow(integers.begin(), integers.end());
  return Give(builder.Integers(std::move(result_shape), narrow), OnnxType::kInt64);
}

absl::StatusOr<Tensor> TensorOf(GraphBuilder& builder, const StoredTensor& stored) {
  BERTH_RETURN_IF_ERROR(stored.status);
  Tensor tensor = {.type = stored.type, .shape = stored.shape, .is_clamped = stored.is_clamped};
  if (SizeOf(stored.shape) > 0)
    tensor.value = builder.Lazy(ComputeTypeOf(stored.type), stored.shape, stored.constant);
  BERTH_RETURN_IF_ERROR(builder.TakeStatus());
  return tensor;
}

absl::StatusOr<int64_t> ResolveAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) return Invalid("there is no axis ", axis, " among ", rank);
  return axis < 0 ? axis + rank : axis;
}

absl::StatusOr<std::vector<int64_t>> ResolveAxes(std::vector<int64_t> axes, int64_t rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    BERTH_ASSIGN_OR_RETURN(*axis, ResolveAxis(*axis, rank));
    if (std::find(axes.begin(), axis, *axis) != axis)
      return Invalid("it names axis ", *axis, " twice");
  }
  return axes;
}

std::vector<int64_t> AllAxes(int64_t rank) {
  std::vector<int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape Part(const Shape& shape, int64_t first, int64_t end) {
  return {shape.begin() + first, shape.begin() + end};
}

Shape Along(int64_t axis, int64_t size, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = size;
  return shape;
}

std::string ShapeText(const Shape& shape) {
  constexpr size_t kShown = 16;
  return absl::StrCat("[",
                      absl::StrJoin(std::span(shape).first(std::min(kShown, shape.size())), ","),
                      shape.size() > kShown ? ",...]" : "]");
}

}  // namespace berth::onnx_import
