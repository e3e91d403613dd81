// Ops that pick, join or pad elements.

#include <algorithm>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/utf8.h"
#include "compiler/onnx/ops/table.h"
#include "kernels/tensor.h"

namespace berth::onnx_import {
namespace {

absl::Status Slice(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<int64_t> starts, call.Integers(1));
  BERTH_ASSIGN_OR_RETURN(const std::vector<int64_t> ends, call.Integers(2));
  BERTH_ASSIGN_OR_RETURN(std::vector<int64_t> axes, call.Integers(3));
  BERTH_ASSIGN_OR_RETURN(std::vector<int64_t> steps, call.Integers(4));
  if (axes.empty()) axes = AllAxes(std::ssize(starts));
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    return Invalid("its starts, ends, axes and steps differ in length");
  BERTH_ASSIGN_OR_RETURN(axes, ResolveAxes(axes, call.rank()));
  Shape shape = call.shape();
  Shape firsts(shape.size(), 0);
  Shape strides(shape.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = shape[axes[i]];
    const int64_t step = steps[i];
    if (step == 0) return Invalid("a step is 0");
    if (size == 0) continue;
    const auto bound = [&](int64_t index, int64_t least) {
      return std::clamp(index < 0 ? index + size : index, least, step > 0 ? size : size - 1);
    };
    const int64_t first = bound(starts[i], 0);
    const int64_t reach = step > 0 ? bound(ends[i], 0) - first : first - bound(ends[i], -1);
    shape[axes[i]] = DivideRoundingUp(std::max<int64_t>(reach, 0), std::abs(step));
    firsts[axes[i]] = first;
    if (shape[axes[i]] > 1) strides[axes[i]] = step;
  }
  if (SizeOf(shape) == 0) return call.GiveEmpty(shape, call.type());
  return call.Give(call.builder.StridedSlice(call.value(), firsts, strides, shape));
}

absl::Status Split(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), call.rank()));
  BERTH_ASSIGN_OR_RETURN(std::vector<int64_t> sizes, call.Integers(1, "split"));
  Shape shape = call.shape();
  const int64_t total = shape[axis];
  const int64_t parts = std::ssize(call.node.outputs);
  if (sizes.empty()) {
    sizes.assign(parts, DivideRoundingUp(total, parts));
    if (call.has_attribute("num_outputs")) sizes.back() = total - sizes[0] * (parts - 1);
  }
  int64_t first = 0;
  for (const int64_t size : sizes) first += size;
  if (std::ssize(sizes) != parts || call.integer("num_outputs", parts) != parts || first != total ||
      std::ranges::min(sizes) < 0)
    return Invalid("it cannot split ", total, " into ", parts, " parts of ", ShapeText(sizes));
  for (first = 0; const int64_t size : sizes) {
    shape[axis] = size;
    BERTH_RETURN_IF_ERROR(SizeOf(shape) == 0
                              ? call.GiveEmpty(shape, call.type())
                              : call.Give(call.builder.Narrow(call.value(), axis, first, size)));
    first += size;
  }
  return absl::OkStatus();
}

absl::Status Concat(Call& call) {
  BERTH_RETURN_IF_ERROR(call.CheckSameTypes());
  std::vector<Value> parts;
  for (const Tensor& input : call.inputs) {
    if (input.value) parts.push_back(input.value);
  }
  const int64_t rank = parts.empty() ? call.rank() : call.builder.rank(parts[0]);
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), rank));
  if (!parts.empty()) return call.Give(call.builder.Join(parts, axis));
  Shape shape = call.shape();
  shape[axis] = 0;
  for (const Tensor& input : call.inputs) {
    if (std::ssize(input.shape) != rank) return Invalid("its inputs differ in rank");
    shape[axis] += input.shape[axis];
  }
  return call.GiveEmpty(shape, call.type());
}

// The element that a pad at `position` repeats.
int32_t PadSource(std::string_view mode, int64_t position, int64_t size) {
  if (mode == "edge" || size == 1)
    return static_cast<int32_t>(std::clamp<int64_t>(position, 0, size - 1));
  const int64_t period = mode == "wrap" ? size : 2 * size - 2;
  const int64_t phase = (position % period + period) % period;
  return static_cast<int32_t>(phase < size ? phase : period - phase);
}

Value PadAxis(Call& call, Value x, int64_t axis, int64_t before, int64_t after) {
  GraphBuilder& builder = call.builder;
  Shape shape = builder.shape(x);
  if (call.text("mode") != "constant") {
    std::vector<int32_t> ids;
    for (int64_t position = -before; position < shape[axis] + after; ++position)
      ids.push_back(PadSource(call.text("mode"), position, shape[axis]));
    return builder.Take(x, builder.Integers({std::ssize(ids)}, ids), axis);
  }
  const Value fill = call.has(2) ? builder.Reshape(call.value(2), {}) : call.Number(0, x);
  std::vector<Value> parts;
  const auto add_fill = [&](int64_t count) {
    shape[axis] = count;
    if (count > 0) parts.push_back(builder.Broadcast(fill, shape));
  };
  add_fill(before);
  parts.push_back(x);
  add_fill(after);
  return builder.Join(parts, axis);
}

absl::Status Pad(Call& call) {
  const std::string& mode = call.text("mode");
  if (mode != "constant" && mode != "reflect" && mode != "edge" && mode != "wrap")
    return Invalid("there is no mode ", Quoted(mode));
  if (!call.has(0)) return Unimplemented("its input has no elements");
  BERTH_ASSIGN_OR_RETURN(const std::vector<int64_t> pads, call.Integers(1));
  BERTH_ASSIGN_OR_RETURN(std::vector<int64_t> axes, call.Integers(3));
  BERTH_ASSIGN_OR_RETURN(axes,
                         ResolveAxes(axes.empty() ? AllAxes(call.rank()) : axes, call.rank()));
  if (pads.size() != 2 * axes.size()) return Invalid("it needs two pads for each axis");
  Value x = call.value();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = pads[i];
    const int64_t after = pads[i + axes.size()];
    if (std::max(before, after) > kMaxDimension) return Invalid("a pad is too long");
    const int64_t first = std::max<int64_t>(-before, 0);
    const int64_t kept = call.shape()[axes[i]] - first + std::min<int64_t>(after, 0);
    if (before < 0 || after < 0) x = call.builder.Narrow(x, axes[i], first, kept);
    BERTH_RETURN_IF_ERROR(call.builder.status());
    if (before > 0 || after > 0)
      x = PadAxis(call, x, axes[i], std::max<int64_t>(before, 0), std::max<int64_t>(after, 0));
  }
  return call.Give(x);
}

// Indices into `size` elements, with the negative ones counted from the end. Those that are known
// when compiling must be in range.
Value FromStart(Call& call, Value ids, int64_t size) {
  GraphBuilder& builder = call.builder;
  if (builder.IsStatic(ids) && builder.type(ids) == BERTH_TYPE_I32) {
    const absl::StatusOr<std::string> bytes = builder.Evaluate(ids);
    if (!bytes.ok()) return builder.Fail(bytes.status());
    for (const int32_t id : ViewAs<int32_t>(AsBytes(*bytes))) {
      if (id < -size || id >= size)
        return builder.Fail(Invalid("the index ", id, " is outside a dimension of ", size));
    }
  }
  const Value is_negative = builder.Apply(BERTH_FUNCTION_LESS, ids, call.Number(0, ids));
  return builder.Add(ids,
                     builder.Multiply(is_negative, call.Number(static_cast<double>(size), ids)));
}

// If `ids` are those of an input port, has requests with any outside 0 to `size` - 1 refused.
bool LimitPort(GraphBuilder& builder, Value ids, int64_t size) {
  for (const Node* node = builder.Producer(ids); node != nullptr; node = builder.Producer(ids)) {
    if (node->op != kReshape && node->op != BERTH_OP_CAST) return false;
    ids = node->input(1);
    if (builder.type(ids) != BERTH_TYPE_I32 && builder.type(ids) != BERTH_TYPE_I64) return false;
  }
  const auto input = std::ranges::find(builder.graph().inputs, ids, &GraphPort::value);
  if (input == builder.graph().inputs.end()) return false;
  if (input->port.index_limit() == 0 || input->port.index_limit() > size)
    input->port.set_index_limit(size);
  return true;
}

absl::Status Embed(Call& call) {
  GraphBuilder& builder = call.builder;
  Value ids = call.value(1);
  if (!LimitPort(builder, ids, call.shape()[0])) ids = FromStart(call, ids, call.shape()[0]);
  Shape shape = call.shape(1);
  shape.push_back(call.shape()[1]);
  ids = builder.Reshape(ids, {SizeOf(call.shape(1))});
  return call.Give(
      builder.Reshape(builder.Op(BERTH_OP_EMBED, {ids, builder.Fold(call.value())}), shape));
}

absl::Status Gather(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), call.rank()));
  GraphBuilder& builder = call.builder;
  const int64_t size = call.shape()[axis];
  if (call.is_static(0) && !call.is_static(1) && call.rank() == 2 && axis == 0 &&
      builder.type(call.value()) == BERTH_TYPE_F32)
    return Embed(call);
  if (call.is_static(1)) FromStart(call, call.value(1), size);
  if (!call.is_static(1) || call.rank(1) > 0)
    return call.Give(builder.Take(call.value(), call.value(1), axis));
  BERTH_ASSIGN_OR_RETURN(const int64_t id, call.OneInteger(1));
  Shape shape = call.shape();
  shape.erase(shape.begin() + axis);
  return call.Give(
      builder.Reshape(builder.Narrow(call.value(), axis, id < 0 ? id + size : id, 1), shape));
}

absl::Status GatherElements(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.integer("axis"), call.rank()));
  BERTH_RETURN_IF_ERROR(call.CheckRank(1, call.rank(), call.rank()));
  GraphBuilder& builder = call.builder;
  Value flat = builder.Scalar(0, BERTH_TYPE_I32);
  for (int64_t i = 0; i < call.rank(); ++i) {
    const int64_t size = call.shape()[i];
    if (i != axis && call.shape(1)[i] > size)
      return Invalid("its indices are larger than its data");
    flat = builder.Multiply(flat, call.Number(static_cast<double>(size), flat));
    flat = builder.Add(flat, i == axis ? FromStart(call, call.value(1), size)
                                       : call.Indices(call.shape(1)[i], i, call.rank()));
  }
  return call.Give(builder.Take(builder.Reshape(call.value(), {SizeOf(call.shape())}), flat, 0));
}

// For each tuple of input 1, its index into the leading dimensions of input 0 merged into one.
absl::StatusOr<Value> MergedIndices(Call& call, int64_t batch_axes) {
  BERTH_RETURN_IF_ERROR(call.CheckRank(1, 1));
  const int64_t last = call.rank(1) - 1;
  if (batch_axes < 0 || batch_axes > last || batch_axes + call.shape(1)[last] > call.rank() ||
      Part(call.shape(), 0, batch_axes) != Part(call.shape(1), 0, batch_axes))
    return Invalid("indices of ", ShapeText(call.shape(1)), " do not fit ",
                   ShapeText(call.shape()));
  GraphBuilder& builder = call.builder;
  Value flat = builder.Scalar(0, BERTH_TYPE_I32);
  for (int64_t i = 0; i < batch_axes + call.shape(1)[last]; ++i) {
    const int64_t size = call.shape()[i];
    flat = builder.Multiply(flat, call.Number(static_cast<double>(size), flat));
    flat = builder.Add(
        flat, i < batch_axes
                  ? call.Indices(size, i, last + 1)
                  : FromStart(call, builder.Narrow(call.value(1), last, i - batch_axes, 1), size));
  }
  return builder.Reshape(flat, Part(call.shape(1), 0, last));
}

absl::Status GatherNd(Call& call) {
  BERTH_ASSIGN_OR_RETURN(const Value ids, MergedIndices(call, call.integer("batch_dims")));
  const int64_t merged = call.integer("batch_dims") + call.shape(1).back();
  Shape shape = Part(call.shape(), merged - 1, call.rank());
  shape[0] = SizeOf(Part(call.shape(), 0, merged));
  return call.Give(call.builder.Take(call.builder.Reshape(call.value(), shape), ids, 0));
}

// Takes each row either from the data or from the updates, which are joined to it.
absl::Status ScatterNd(Call& call) {
  if (call.has_attribute("reduction") && call.text("reduction") != "none")
    return Unimplemented("a reduction is not supported");
  if (!call.is_static(1)) return call.Integers(1).status();
  BERTH_ASSIGN_OR_RETURN(const Value ids, MergedIndices(call, 0));
  GraphBuilder& builder = call.builder;
  BERTH_RETURN_IF_ERROR(builder.status());
  const int64_t rows = SizeOf(Part(call.shape(), 0, call.shape(1).back()));
  const int64_t width = SizeOf(call.shape()) / rows;
  if (rows > kMaxDimension) return Unimplemented("its data is too large");
  BERTH_ASSIGN_OR_RETURN(const std::string bytes, builder.Evaluate(ids));
  const std::vector<int64_t> unchanged = AllAxes(rows);
  std::vector<int32_t> sources(unchanged.begin(), unchanged.end());
  for (auto next = static_cast<int32_t>(rows); const int32_t id : ViewAs<int32_t>(AsBytes(bytes)))
    sources[id] = next++;
  const std::array parts = {builder.Reshape(call.value(), {rows, width}),
                            builder.Reshape(call.value(2), {builder.size(ids), width})};
  const Value joined = builder.Join(parts, 0);
  return call.Give(
      builder.Reshape(builder.Take(joined, builder.Integers({rows}, sources), 0), call.shape()));
}

}  // namespace

std::vector<OpImporter> IndexOps() {
  return {
      {"Concat", Concat, kTakesEmpty | kMoves},
      {"Gather", Gather, kMoves},
      {"GatherElements", GatherElements},
      {"GatherND", GatherNd},
      {"Pad", Pad, kTakesEmpty, "The pads and axes are constant."},
      {"ScatterND", ScatterNd, kPlain, "The indices are constant. No reduction."},
      {"Slice", Slice, kTakesEmpty | kMoves | kTakesBounds, "All but the data is constant."},
      {"Split", Split, kTakesEmpty, "The sizes are constant."},
  };
}

}  // namespace berth::onnx_import
