// The part of GraphBuilder that keeps values and nodes.

#include "compiler/graph/builder.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_join.h"
#include "base/hash.h"
#include "base/status.h"
#include "compiler/graph/commands.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// Calls `visit` for each place in the graph that names a value.
template <typename Visit>
void ForEachValue(Graph& graph, const Visit& visit) {
  for (GraphPort& input : graph.inputs) visit(input.value);
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, visit);
    std::ranges::for_each(node.results, visit);
  }
  for (GraphPort& output : graph.outputs) visit(output.value);
  std::ranges::for_each(graph.kept, visit);
}

void DropUnneededNodes(Graph& graph) {
  std::vector<bool> is_needed(graph.values.size());
  const auto need = [&](Value value) {
    if (value) is_needed[value.index] = true;
  };
  for (const GraphPort& output : graph.outputs) need(output.value);
  std::ranges::for_each(graph.kept, need);
  for (Node& node : graph.nodes | std::views::reverse) {
    if (std::ranges::none_of(node.results, [&](Value result) { return is_needed[result.index]; })) {
      node.results.clear();
      continue;
    }
    std::ranges::for_each(node.inputs, need);
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.results.empty(); });
}

// Numbers the values in the order of their first use, and drops those that have none.
void Renumber(Graph& graph) {
  std::vector<ValueInfo> old = std::exchange(graph.values, {});
  std::vector<Value> renumbered(old.size());
  ForEachValue(graph, [&](Value& value) {
    if (!value) return;
    Value& fresh = renumbered[value.index];
    if (!fresh) {
      fresh.index = static_cast<int32_t>(graph.values.size());
      graph.values.push_back(std::move(old[value.index]));
    }
    value = fresh;
  });
}

}  // namespace

GraphBuilder::GraphBuilder(Graph graph) : graph_(std::move(graph)) {
  for (ValueInfo& info : std::exchange(graph_.values, {})) NewValue(std::move(info));
  for (Node& node : std::exchange(graph_.nodes, {})) Append(std::move(node));
}

Value GraphBuilder::Fail(const absl::Status& status) {
  status_.Update(status);
  return {};
}

absl::StatusOr<Graph> GraphBuilder::Finish() && {
  BERTH_RETURN_IF_ERROR(status_);
  DropUnneededNodes(graph_);
  Renumber(graph_);
  return std::move(graph_);
}

const Node* GraphBuilder::Producer(Value value) const {
  const int32_t index = value ? facts_[value.index].producer : -1;
  return index >= 0 ? &graph_.nodes[index] : nullptr;
}

bool GraphBuilder::CheckShape(const Shape& shape) {
  if (shape.size() > BERTH_MAX_VIEW_RANK)
    Fail(Unimplemented("a tensor has rank ", shape.size(), ", and the most is ",
                       BERTH_MAX_VIEW_RANK));
  if (std::ranges::any_of(shape, [](int64_t dimension) { return dimension < 1; }))
    Fail(Unimplemented("a tensor of shape [", absl::StrJoin(shape, ","), "] has no elements"));
  if (std::cmp_greater(SizeOf(shape), kMaxElements))
    Fail(Invalid("a tensor of shape [", absl::StrJoin(shape, ","), "] has over ", kMaxElements,
                 " elements"));
  return status_.ok();
}

Value GraphBuilder::NewValue(ValueInfo info) {
  if (!CheckShape(info.shape)) return {};
  facts_.push_back({.is_static = info.constant != nullptr && info.constant->slices.empty()});
  graph_.values.push_back(std::move(info));
  return {static_cast<int32_t>(graph_.values.size() - 1)};
}

Value GraphBuilder::Input(std::string_view name, uint32_t type, Shape shape) {
  GraphPort& input = graph_.inputs.emplace_back();
  input.port.set_name(name);
  return input.value = NewValue({type, std::move(shape)});
}

void GraphBuilder::Output(std::string_view name, Value value) {
  if (!value) Fail(Invalid("an output has no value"));
  GraphPort& output = graph_.outputs.emplace_back();
  output.port.set_name(name);
  output.value = value;
}

Value GraphBuilder::Lazy(uint32_t type, Shape shape, Constant constant) {
  return NewValue({type, std::move(shape), std::make_shared<const Constant>(std::move(constant))});
}

Value GraphBuilder::Stored(std::vector<Slice> slices, uint32_t stored_type) {
  if (slices.empty()) return {};
  Shape shape = {0};
  for (const Slice& slice : slices) shape[0] += slice.rows;
  if (slices[0].storage != Slice::Storage::kVector) shape.push_back(slices[0].columns);
  Constant constant = {
      .name = absl::StrJoin(slices, "+",
                            [](std::string* out, const Slice& slice) { *out += NameOf(slice); }),
      .stored_type = stored_type != 0 ? stored_type : slices[0].kept_type};
  constant.slices = std::move(slices);
  return Lazy(BERTH_TYPE_F32, std::move(shape), std::move(constant));
}

Value GraphBuilder::Literal(uint32_t type, Shape shape, std::string bytes) {
  if (!CheckShape(shape)) return {};
  if (bytes.size() != BytesOf({type, shape}))
    return Fail(Invalid(Describe({type, shape}), " does not have ", bytes.size(), " bytes"));
  std::string name = "literal " + HexDigest(AsBytes(bytes));
  return Lazy(
      type, std::move(shape),
      {.name = std::move(name),
       .read = [held = std::make_shared<const std::string>(std::move(bytes))] { return *held; }});
}

Value GraphBuilder::Reals(Shape shape, std::span<const float> values) {
  return Literal(BERTH_TYPE_F32, std::move(shape),
                 {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

Value GraphBuilder::Integers(Shape shape, std::span<const int32_t> values) {
  return Literal(BERTH_TYPE_I32, std::move(shape),
                 {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

Value GraphBuilder::Ones(int64_t length) {
  return CheckShape({length}) ? Reals({length}, std::vector<float>(length, 1)) : Value{};
}

Value GraphBuilder::Scalar(double value, uint32_t type) {
  if (type == BERTH_TYPE_F32) return Reals({}, std::array{static_cast<float>(value)});
  return Integers(
      {}, std::array{static_cast<int32_t>(std::clamp<double>(value, INT32_MIN, INT32_MAX))});
}

bool GraphBuilder::IsStatic(Value value) const { return value && facts_[value.index].is_static; }

Value GraphBuilder::Emit(Node node, std::vector<ValueInfo> results) {
  const berth_op_signature* op = berth_find_op(node.op);
  for (size_t i = 0; op != nullptr && i < std::min(node.inputs.size(), OperandsOf(*op).size());
       ++i) {
    const berth_role role = op->operands[i].role;
    if ((role == BERTH_ROLE_VECTOR || role == BERTH_ROLE_WEIGHTS) && IsStatic(node.inputs[i]))
      node.inputs[i] = Fold(node.inputs[i]);
  }
  node.results.clear();
  for (ValueInfo& result : results) node.results.push_back(NewValue(std::move(result)));
  if (!status_.ok()) return {};
  if (const absl::Status status = CheckNode(graph_, node); !status.ok()) return Fail(status);
  node.layer = layer_;
  node.place = place_;
  Append(std::move(node));
  return graph_.nodes.back().result();
}

Value GraphBuilder::Emit(uint32_t op, std::vector<Value> inputs, Attributes attributes,
                         Shape shape) {
  const bool skips_rows = op < kFirstGraphOp ? HasRowCount(op) : op >= kSelfAttention;
  inputs.insert(inputs.begin(), skips_rows ? row_count_ : Value{});
  return Emit({op, std::move(inputs), std::move(attributes)}, {{.shape = std::move(shape)}});
}

Value GraphBuilder::Reemit(Node node) {
  std::vector<ValueInfo> results;
  for (const Value result : node.results) results.push_back(graph_[result]);
  return Emit(std::move(node), std::move(results));
}

void GraphBuilder::Append(Node node) {
  bool is_static = node.op < kSelfAttention && node.op != BERTH_OP_ALL_REDUCE_NORM;
  for (const Value input : node.inputs) {
    if (!input) continue;
    ++facts_[input.index].readers;
    is_static = is_static && IsStatic(input);
  }
  for (const Value result : node.results) {
    facts_[result.index].producer = static_cast<int32_t>(graph_.nodes.size());
    facts_[result.index].is_static = is_static;
  }
  graph_.nodes.push_back(std::move(node));
}

}  // namespace berth
