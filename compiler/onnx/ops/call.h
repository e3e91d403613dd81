// What an op's import function is given: one node, with its inputs as values of Berth's graph.

#ifndef BERTH_COMPILER_ONNX_OPS_CALL_H_
#define BERTH_COMPILER_ONNX_OPS_CALL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "compiler/graph/builder.h"
#include "compiler/onnx/model.h"

namespace berth::onnx_import {

// Real numbers as `levels` times `scales`, which broadcast to them. The levels fit an i8.
struct QuantizedWeights {
  Value levels;
  Value scales;
};

// The real numbers that QuantizeLinear made integers of, with one step for all.
struct QuantizedSource {
  Value reals;
  float step = 1;
  int64_t zero = 0;
};

// A tensor of the ONNX model. The default is an absent operand.
struct Tensor {
  OnnxType type = OnnxType::kUndefined;
  Shape shape;              // May have zeros.
  Value value;              // In ComputeTypeOf(type). Absent if there are no elements.
  bool is_clamped = false;  // See StoredTensor.
  std::optional<QuantizedWeights> weights;
  std::optional<QuantizedSource> source;
};

// ONNX's checker has passed the node, so the inputs and attributes that its op requires are there.
// The builder keeps its first mistake, and whoever made the call looks at that afterwards. Until
// then, a value from the builder may be absent, with a shape of rank 0.
class Call {
 public:
  Call(GraphBuilder& graph_builder, const OnnxNode& onnx_node, std::vector<Tensor> tensors)
      : builder(graph_builder), node(onnx_node), inputs(std::move(tensors)) {}

  // Whether the input is given, and has elements.
  bool has(size_t input) const { return input < inputs.size() && inputs[input].value; }
  Value value(size_t input = 0) const { return has(input) ? inputs[input].value : Value{}; }
  const Shape& shape(size_t input = 0) const { return inputs[input].shape; }
  int64_t rank(size_t input = 0) const { return std::ssize(shape(input)); }
  OnnxType type(size_t input = 0) const { return inputs[input].type; }
  bool is_static(size_t input) const { return has(input) && builder.IsStatic(value(input)); }
  bool wants(size_t output) const {
    return output < node.outputs.size() && !node.outputs[output].empty();
  }

  bool has_attribute(std::string_view name) const { return node.attributes.contains(name); }
  // Empty if it is not set.
  const OnnxAttribute& attribute(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback = 0) const;
  float real(std::string_view name) const;
  const std::string& text(std::string_view name) const { return attribute(name).text; }

  // The elements of an input that must be known when compiling, or none if it is absent.
  absl::StatusOr<std::vector<int64_t>> Integers(size_t input);
  absl::StatusOr<std::vector<float>> Reals(size_t input);
  // Of such an input with one element.
  absl::StatusOr<int64_t> OneInteger(size_t input, int64_t fallback = 0);
  // A list that older opsets have as an attribute, and newer ones as an input.
  absl::StatusOr<std::vector<int64_t>> Integers(size_t input, std::string_view name);

  absl::Status CheckRank(size_t input, int64_t least, int64_t most = BERTH_MAX_VIEW_RANK) const;
  absl::Status CheckShape(size_t input, std::string_view what, const Shape& wanted) const;
  // That the inputs from `first` on have one type.
  absl::Status CheckSameTypes(size_t first = 0) const;

  // A number in the type that `like` has.
  Value Number(double number, Value like) { return builder.Scalar(number, builder.type(like)); }
  // 0 to `count` - 1, along `axis` of a shape of `dimensions` dimensions.
  Value Indices(int64_t count, int64_t axis = 0, int64_t dimensions = 1);
  Value Not(Value truths);
  // An i32 or f32 as a value of `type` would hold it: rounded, wrapped around, or 0 and 1.
  Value Convert(Value x, OnnxType type);

  // Adds the next output. The first form has the type of input 0. Both return the builder's status.
  absl::Status Give(Value result) { return Give(result, type()); }
  absl::Status Give(Value result, OnnxType result_type);
  // Adds an output without elements.
  absl::Status GiveEmpty(Shape result_shape, OnnxType result_type);
  absl::Status GiveIntegers(Shape result_shape, const std::vector<int64_t>& integers);

  GraphBuilder& builder;
  const OnnxNode& node;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  // An import function sets this in place of outputs, to have ONNX's own definition imported.
  bool uses_body = false;

 private:
  absl::StatusOr<std::string> Evaluate(size_t input, uint32_t compute_type);
};

// Makes a constant of the graph.
absl::StatusOr<Tensor> TensorOf(GraphBuilder& builder, const StoredTensor& stored);

// An axis of ONNX's, which may count from the end, as one of Berth's.
absl::StatusOr<int64_t> ResolveAxis(int64_t axis, int64_t rank);
// Refuses one that is there twice.
absl::StatusOr<std::vector<int64_t>> ResolveAxes(std::vector<int64_t> axes, int64_t rank);
// 0 to `rank` - 1.
std::vector<int64_t> AllAxes(int64_t rank);
// The dimensions from `first` to before `end`.
Shape Part(const Shape& shape, int64_t first, int64_t end);
// `rank` ones, but for `size` at `axis`.
Shape Along(int64_t axis, int64_t size, int64_t rank);
// "[1,3,224,224]"
std::string ShapeText(const Shape& shape);

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_OPS_CALL_H_
