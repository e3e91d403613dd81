// The part of GraphBuilder that works out the shapes of results.

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "compiler/graph/builder.h"
#include "compiler/graph/commands.h"

namespace berth {
namespace {

std::string Text(const Shape& shape) { return absl::StrCat("[", absl::StrJoin(shape, ","), "]"); }

// Widens `shape` as NumPy's broadcasting would. False if the two do not fit.
bool BroadcastInto(Shape& shape, const Shape& other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  for (size_t axis = shape.size() - other.size(); const int64_t dimension : other) {
    int64_t& own = shape[axis++];
    if (own != dimension && own != 1 && dimension != 1) return false;
    own = std::max(own, dimension);
  }
  return true;
}

Attributes Along(int64_t axis, Attributes others = {}) {
  others["axis"] = static_cast<double>(axis);
  return others;
}

}  // namespace

bool GraphBuilder::CheckComputable(Value x) {
  if (!x) Fail(Invalid("an input is missing"));
  if (type(x) != BERTH_TYPE_F32 && type(x) != BERTH_TYPE_I32)
    Fail(Invalid(Describe(graph_[x]), " must be cast to f32 or i32 first"));
  return status_.ok();
}

bool GraphBuilder::CheckAxis(Value x, int64_t axis) {
  if (CheckComputable(x) && (axis < 0 || axis >= rank(x)))
    Fail(Invalid(Describe(graph_[x]), " has no axis ", axis));
  return status_.ok();
}

Value GraphBuilder::EmitOn(uint32_t op, Value x, Attributes attributes, Shape shape) {
  return Emit({op, {{}, x}, std::move(attributes)}, {{type(x), std::move(shape)}});
}

Value GraphBuilder::Reshape(Value x, Shape shape) {
  if (!CheckShape(shape)) return {};
  if (!x || SizeOf(shape) != size(x))
    return Fail(Invalid(Describe(graph_[x]), " cannot have the shape ", Text(shape)));
  if (shape == graph_[x].shape) return x;
  if (is_constant(x)) return NewValue({type(x), std::move(shape), graph_[x].constant});
  const Node* earlier = Producer(x);
  if (earlier == nullptr || earlier->op != kReshape)
    return EmitOn(kReshape, x, {}, std::move(shape));
  if (graph_[earlier->input(1)].shape == shape) return earlier->input(1);
  return EmitOn(kReshape, earlier->input(1), earlier->attributes, std::move(shape));
}

Value GraphBuilder::Transpose(Value x, const std::vector<int64_t>& permutation) {
  if (!CheckComputable(x)) return {};
  std::vector<int64_t> axes(rank(x));
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(permutation, axes))
    return Fail(Invalid(Text(permutation), " is no order of the axes of ", Describe(graph_[x])));
  if (permutation == axes) return x;
  Shape result;
  for (const int64_t axis : permutation) result.push_back(graph_[x].shape[axis]);
  return EmitOn(kTranspose, x, {{"permutation", permutation}}, result);
}

Value GraphBuilder::StridedSlice(Value x, const Shape& starts, const Shape& steps, Shape shape) {
  if (!CheckComputable(x) || !CheckShape(shape)) return {};
  const Shape whole = graph_[x].shape;
  bool fits =
      starts.size() == whole.size() && steps.size() == whole.size() && shape.size() == whole.size();
  Shape used_steps = steps;
  for (size_t axis = 0; fits && axis < whole.size(); ++axis) {
    if (shape[axis] == 1) used_steps[axis] = 1;
    const __int128_t last = starts[axis] + __int128_t{used_steps[axis]} * (shape[axis] - 1);
    fits = starts[axis] >= 0 && starts[axis] < whole[axis] && last >= 0 && last < whole[axis];
  }
  if (!fits) {
    return Fail(Invalid(Describe(graph_[x]), " has no slice ", Text(shape), " from ", Text(starts),
                        " in steps of ", Text(steps)));
  }
  if (shape == whole && used_steps == Shape(whole.size(), 1)) return x;
  return EmitOn(kSlice, x, {{"starts", starts}, {"steps", used_steps}}, std::move(shape));
}

Value GraphBuilder::Narrow(Value x, int64_t axis, int64_t first, int64_t count) {
  if (!CheckAxis(x, axis)) return {};
  Shape starts(rank(x));
  Shape result = shape(x);
  starts[axis] = first;
  result[axis] = count;
  return StridedSlice(x, starts, Shape(rank(x), 1), result);
}

Value GraphBuilder::Broadcast(Value x, Shape shape) {
  if (!CheckComputable(x) || !CheckShape(shape)) return {};
  Shape both = shape;
  if (!BroadcastInto(both, graph_[x].shape) || both != shape)
    return Fail(Invalid(Describe(graph_[x]), " does not broadcast to ", Text(shape)));
  return SizeOf(shape) == size(x) ? Reshape(x, std::move(shape))
                                  : EmitOn(kBroadcast, x, {}, std::move(shape));
}

Value GraphBuilder::View(Value x, Shape shape, const Shape& strides, int64_t offset) {
  if (!CheckComputable(x)) return {};
  const auto is_far = [](int64_t step) { return step < -INT32_MAX || step > INT32_MAX; };
  if (strides.size() != shape.size() || std::ranges::any_of(strides, is_far) ||
      SizeOf(shape) > INT32_MAX)
    return Fail(Invalid("there is no view ", Text(shape), " with the strides ", Text(strides)));
  return EmitOn(BERTH_OP_COPY, x,
                {{"x_strides", strides}, {"x_offset", static_cast<double>(offset)}},
                std::move(shape));
}

Value GraphBuilder::Join(std::span<const Value> parts, int64_t axis) {
  if (!CheckAxis(parts.empty() ? Value{} : parts[0], axis)) return {};
  if (parts.size() == 1) return parts[0];
  Node node = {kJoin, {Value{}}, Along(axis)};
  Shape result = shape(parts[0]);
  int64_t length = 0;
  for (const Value part : parts) {
    if (!CheckAxis(part, axis)) return {};
    length += result[axis] = graph_[part].shape[axis];
    if (graph_[part].shape != result || type(part) != type(parts[0])) {
      return Fail(Invalid(Describe(graph_[parts[0]]), " and ", Describe(graph_[part]),
                          " cannot be joined along axis ", axis));
    }
    node.inputs.push_back(part);
  }
  result[axis] = length;
  return Emit(std::move(node), {{type(parts[0]), result}});
}

Value GraphBuilder::Take(Value x, Value ids, int64_t axis) {
  if (!CheckAxis(x, axis) || !CheckComputable(ids)) return {};
  Shape result = shape(x);
  result.insert(result.erase(result.begin() + axis), graph_[ids].shape.begin(),
                graph_[ids].shape.end());
  return Emit({BERTH_OP_TAKE, {{}, x, ids}, Along(axis)}, {{type(x), result}});
}

Value GraphBuilder::Cast(Value x, uint32_t type) {
  if (x && graph_[x].type == type) return x;
  return Emit({BERTH_OP_CAST, {{}, x}}, {{type, shape(x)}});
}

Value GraphBuilder::Apply(uint32_t function, Value a, Value b, Value c) {
  if (!CheckComputable(a)) return {};
  Shape result = shape(a);
  for (const Value other : {b, c}) {
    if (BroadcastInto(result, graph_[other].shape)) continue;
    return Fail(Invalid(Text(result), " and ", Text(shape(other)), " do not broadcast together"));
  }
  const uint32_t result_type =
      berth_find_function(function)->compares ? uint32_t{BERTH_TYPE_I32} : type(c ? c : a);
  return Emit({BERTH_OP_ELEMENTWISE, {{}, a, b, c}, {{"function", static_cast<double>(function)}}},
              {{result_type, result}});
}

Value GraphBuilder::ApplyWith(uint32_t function, Value a, double alpha, double beta) {
  return EmitOn(BERTH_OP_ELEMENTWISE, a,
                {{"function", static_cast<double>(function)}, {"alpha", alpha}, {"beta", beta}},
                shape(a));
}

Value GraphBuilder::Times(Value x, double factor) {
  return factor == 1 ? x : Multiply(x, Scalar(factor));
}

Value GraphBuilder::Reduce(uint32_t reduction, Value x, int64_t axis, int64_t axes) {
  if (axes == 0) return x;
  if (!CheckAxis(x, axis) || !CheckAxis(x, axes > 0 ? axis + axes - 1 : axes)) return {};
  Shape result = shape(x);
  std::fill_n(result.begin() + axis, axes, 1);
  return EmitOn(BERTH_OP_REDUCE, x,
                Along(axis, {{"axes", static_cast<double>(axes)},
                             {"reduction", static_cast<double>(reduction)}}),
                result);
}

Value GraphBuilder::Softmax(Value x, int64_t axis, bool takes_log) {
  if (!CheckAxis(x, axis)) return {};
  return EmitOn(BERTH_OP_SOFTMAX, x, Along(axis, {{"log", takes_log ? 1.0 : 0.0}}), shape(x));
}

std::pair<Value, Value> GraphBuilder::TopK(Value x, int64_t axis, int64_t count,
                                           bool keeps_lowest) {
  if (!CheckAxis(x, axis)) return {};
  Shape result = shape(x);
  result[axis] = count;
  const Value indices =
      Emit({BERTH_OP_TOP_K, {{}, x}, Along(axis, {{"lowest", keeps_lowest ? 1.0 : 0.0}})},
           {{type(x), result}, {BERTH_TYPE_I32, result}});
  return {indices ? Producer(indices)->results[0] : Value{}, indices};
}

Value GraphBuilder::Resize(Value x, int64_t axis, Value ids, Value weights) {
  if (!CheckAxis(x, axis) || !CheckAxis(ids, 1)) return {};
  Shape result = shape(x);
  result[axis] = graph_[ids].shape[0];
  return Emit({BERTH_OP_RESIZE, {{}, x, ids, weights}, Along(axis)}, {{.shape = result}});
}

Value GraphBuilder::Op(uint32_t op, std::vector<Value> inputs, Attributes attributes,
                       ShapeLetters open) {
  if (!status_.ok()) return {};
  inputs.insert(inputs.begin(), HasRowCount(op) ? row_count_ : Value{});
  Node node = {op, std::move(inputs), std::move(attributes)};
  Command command = CommandsOf(graph_, node)[0].command;
  // A shape function relies on sound lists, which Emit() has yet to check.
  for (size_t i = 0; const berth_list_signature& list : ListsOf(*berth_find_op(op))) {
    const Shape& given = command.lists[i++];
    const auto is_outside = [&](int64_t value) { return value < list.least || value > INT32_MAX; };
    if (!given.empty() && (given.size() != list.length || std::ranges::any_of(given, is_outside)))
      return Fail(Invalid(OpName(op), ": ", list.name, " cannot be ", Text(given)));
  }
  if (const absl::Status status = InferResults(command, open); !status.ok())
    return Fail(Annotate(status, OpName(op)));
  std::vector<ValueInfo> results;
  for (size_t i = 0; i < command.operands.size(); ++i) {
    if ((ResultMask(op) >> i & 1) == 0) continue;
    const berth_tensor& tensor = command.tensor(i);
    results.push_back({tensor.type, {tensor.dimensions, tensor.dimensions + tensor.rank}});
  }
  if (op >= BERTH_OP_RMS_NORM && op <= BERTH_OP_GATED_MATMUL && rank(node.input(1)) > 0) {
    const int64_t width = results[0].shape.back();
    (results[0].shape = shape(node.input(1))).back() = width;
  }
  return Emit(std::move(node), std::move(results));
}

}  // namespace berth
