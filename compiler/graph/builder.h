#ifndef BERTH_COMPILER_GRAPH_BUILDER_H_
#define BERTH_COMPILER_GRAPH_BUILDER_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/graph.h"
#include "kernels/shapes.h"

namespace berth {

// Appends nodes to a graph, and works out their results' shapes.
//
// Every method checks its arguments. The first mistake is kept in status(). From then on methods do
// nothing and return absent values, so a caller need check only before it relies on a shape. Axes
// count from 0 and are never negative. Not thread-safe.
class GraphBuilder {
 public:
  GraphBuilder() = default;
  explicit GraphBuilder(Graph graph);

  const absl::Status& status() const { return status_; }
  Value Fail(const absl::Status& status);
  // Forgets the mistake, for an importer that reports it and goes on to look for others.
  absl::Status TakeStatus() { return std::exchange(status_, absl::OkStatus()); }
  // Leaves out the nodes that neither an output nor Graph::kept needs.
  absl::StatusOr<Graph> Finish() &&;

  // References and pointers into the graph stay valid only until something is added to it.
  Graph& graph() { return graph_; }
  const Graph& graph() const { return graph_; }
  Shape shape(Value value) const { return graph_[value].shape; }
  int64_t rank(Value value) const { return std::ssize(graph_[value].shape); }
  int64_t size(Value value) const { return SizeOf(graph_[value].shape); }
  uint32_t type(Value value) const { return graph_[value].type; }
  bool is_constant(Value value) const { return graph_[value].constant != nullptr; }
  // Null for a port, a constant or an absent value.
  const Node* Producer(Value value) const;

  // These three are for the nodes that follow.
  void SetLayer(std::string layer) { layer_ = std::move(layer); }
  void SetPlace(Place place) { place_ = place; }
  // Goes to the ops that can skip rows. May be absent.
  void SetRowCount(Value row_count) { row_count_ = row_count; }

  // ---- Ports and constants ----

  // The port's rules may be set through graph().inputs.back(), and likewise for an output.
  Value Input(std::string_view name, uint32_t type, Shape shape);
  void Output(std::string_view name, Value value);

  Value NewValue(ValueInfo info);
  Value Lazy(uint32_t type, Shape shape, Constant constant);
  // Parts of a checkpoint: a vector, or matrices stacked by rows. Absent if there are none.
  Value Stored(std::vector<Slice> slices, uint32_t stored_type = 0);
  // A constant that is named after its contents.
  Value Literal(uint32_t type, Shape shape, std::string bytes);
  Value Reals(Shape shape, std::span<const float> values);
  Value Integers(Shape shape, std::span<const int32_t> values);
  Value Ones(int64_t length);
  Value Scalar(double value, uint32_t type = BERTH_TYPE_F32);

  // Whether the value follows from constants alone, and none of them is part of a checkpoint.
  bool IsStatic(Value value) const;
  // A constant that equals a static value. It runs the reference kernels whenever it is read, but
  // only once if it is small.
  Value Fold(Value value);
  // The bytes of a static value.
  absl::StatusOr<std::string> Evaluate(Value value);

  // ---- Moving elements. All but Reshape() and Cast() take f32 or i32. ----

  Value Reshape(Value x, Shape shape);
  Value Transpose(Value x, const std::vector<int64_t>& permutation);
  // Steps may be negative.
  Value StridedSlice(Value x, const Shape& starts, const Shape& steps, Shape shape);
  Value Narrow(Value x, int64_t axis, int64_t first, int64_t count);
  Value Broadcast(Value x, Shape shape);
  // Any view of the elements of `x`, such as overlapping windows.
  Value View(Value x, Shape shape, const Shape& strides, int64_t offset = 0);
  Value Join(std::span<const Value> parts, int64_t axis);
  Value Take(Value x, Value ids, int64_t axis);
  Value Cast(Value x, uint32_t type);

  // ---- Arithmetic ----

  // `function` is a BERTH_FUNCTION_* value.
  Value Apply(uint32_t function, Value a, Value b = {}, Value c = {});
  Value ApplyWith(uint32_t function, Value a, double alpha, double beta = 0);
  Value Add(Value a, Value b) { return Apply(BERTH_FUNCTION_ADD, a, b); }
  Value Subtract(Value a, Value b) { return Apply(BERTH_FUNCTION_SUBTRACT, a, b); }
  Value Multiply(Value a, Value b) { return Apply(BERTH_FUNCTION_MULTIPLY, a, b); }
  Value Divide(Value a, Value b) { return Apply(BERTH_FUNCTION_DIVIDE, a, b); }
  Value Times(Value x, double factor);
  // Over `axes` axes from `axis` on, which the result has as ones.
  Value Reduce(uint32_t reduction, Value x, int64_t axis, int64_t axes = 1);
  Value Softmax(Value x, int64_t axis, bool takes_log = false);
  // The values and the indices.
  std::pair<Value, Value> TopK(Value x, int64_t axis, int64_t count, bool keeps_lowest);
  // `ids` and `weights` are [outputs, taps].
  Value Resize(Value x, int64_t axis, Value ids, Value weights);

  // Any op whose signature has letters for shapes, with its inputs from position 1 on and nothing
  // where it has a result. The results come from the op's shape function, which takes `open` for
  // what the inputs do not decide. `matmul`, `gated_matmul` and the norms keep the leading
  // dimensions of `x`. Returns the last result. An op along an axis ("o,n,i") needs Emit() instead,
  // with the attribute "axis".
  Value Op(uint32_t op, std::vector<Value> inputs, Attributes attributes = {},
           ShapeLetters open = {});

  // Appends a node with new results of these types and shapes, and returns the last. It gets the
  // builder's layer and place. One of the op set is checked as the verifier would check it. The
  // second form takes inputs as Op() does, and gives one f32 result.
  Value Emit(Node node, std::vector<ValueInfo> results);
  Value Emit(uint32_t op, std::vector<Value> inputs, Attributes attributes, Shape shape);
  // Emit(), with results like those that the node has. This is how a pass changes a node.
  Value Reemit(Node node);

 protected:
  // Appends a node as it is, unchecked.
  void Append(Node node);
  // How many operands of the nodes so far are this value.
  int32_t readers(Value value) const { return facts_[value.index].readers; }

 private:
  struct Facts {
    int32_t producer = -1;  // An index into the nodes.
    int32_t readers = 0;
    bool is_static = false;
    Value folded;
  };

  bool CheckShape(const Shape& shape);
  bool CheckAxis(Value x, int64_t axis);
  bool CheckComputable(Value x);
  Value EmitOn(uint32_t op, Value x, Attributes attributes, Shape shape);

  Graph graph_;
  absl::Status status_;
  std::string layer_;
  Place place_;
  Value row_count_;
  std::vector<Facts> facts_;  // By value.
};

}  // namespace berth

#endif  // BERTH_COMPILER_GRAPH_BUILDER_H_
