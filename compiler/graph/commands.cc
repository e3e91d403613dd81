#include "compiler/graph/commands.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// Between the stand-in locations of a command's operands.
constexpr uint64_t kSpacing = uint64_t{1} << 40;

// With leading dimensions merged, or ones put first.
Shape WithRank(Shape shape, size_t rank) {
  if (shape.size() <= rank) {
    shape.insert(shape.begin(), rank - shape.size(), 1);
    return shape;
  }
  const size_t merged = shape.size() - rank + 1;
  shape[merged - 1] = SizeOf(std::span(shape).first(merged));
  shape.erase(shape.begin(), shape.begin() + static_cast<ptrdiff_t>(merged - 1));
  return shape;
}

// The sizes before, of and after `axes` axes.
Shape Around(const Shape& shape, size_t axis, size_t axes) {
  const std::span all(shape);
  return {SizeOf(all.first(axis)), SizeOf(all.subspan(axis, axes)),
          SizeOf(all.subspan(axis + axes))};
}

// The strides that show `own` in the shape that it broadcasts to.
Shape BroadcastStrides(const Shape& own, size_t rank) {
  const Shape padded = WithRank(own, std::max(rank, own.size()));
  Shape strides = StridesOf(padded);
  for (size_t axis = 0; axis < padded.size(); ++axis) {
    if (padded[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

// Takes a shape and then any number of lists of strides. Drops the axes of length 1, and merges
// neighbours that all lists step through as one, so that kernels get long inner loops.
std::vector<Shape> Simplified(const std::vector<Shape>& lists) {
  std::vector<Shape> result(lists.size());
  for (size_t axis = 0; axis < lists[0].size(); ++axis) {
    const int64_t length = lists[0][axis];
    if (length == 1) continue;
    bool merges = !result[0].empty();
    for (size_t i = 1; merges && i < lists.size(); ++i)
      merges = result[i].back() == lists[i][axis] * length;
    if (merges) result[0].back() *= length;
    for (size_t i = merges ? 1 : 0; i < lists.size(); ++i)
      (merges ? result[i].back() : result[i].emplace_back()) = lists[i][axis];
  }
  if (result[0].empty()) std::ranges::fill(result, Shape{1});
  return result;
}

// The shape that the command has for one of the node's values.
Shape OperandShape(const Graph& graph, const Node& node, size_t position, Value value) {
  const Shape& shape = graph[value].shape;
  const std::string_view letters = berth_find_op(node.op)->operands[position].shape;
  if (letters == "*") return shape;
  const bool has_axis = letters.starts_with("o,");
  if (!has_axis) return WithRank(shape, std::ranges::count(letters, ',') + 1);
  const auto axis = static_cast<size_t>(node.integer("axis"));
  if (node.op == BERTH_OP_REDUCE) {
    const Shape around = Around(shape, axis, node.integer("axes"));
    return position == BERTH_UNARY_OUT ? Shape{around[0], around[2]} : around;
  }
  // The result of `take` has the axes of the ids in the place of this one.
  return Around(shape, axis, shape.size() + 1 - graph[node.input(1)].shape.size());
}

uint32_t SpaceOf(berth_role role, const ValueInfo& value) {
  if (value.is_kv) return value.plane.is_plain() ? BERTH_SPACE_STATE : BERTH_SPACE_KV;
  if (value.constant == nullptr) return BERTH_SPACE_WORKSPACE;
  if (role == BERTH_ROLE_VECTOR || role == BERTH_ROLE_WEIGHTS) return BERTH_SPACE_PARAMETER;
  // Lower() copies a constant into the workspace for an operand that cannot be one.
  return role == BERTH_ROLE_ARRAY ? BERTH_SPACE_CONSTANT : BERTH_SPACE_WORKSPACE;
}

NodeCommand Bind(const Graph& graph, const Node& node) {
  const berth_op_signature& op = *berth_find_op(node.op);
  NodeCommand bound = {.command = {.op = node.op}};
  auto result = node.results.begin();
  for (size_t i = 0; i < OperandsOf(op).size(); ++i) {
    const berth_role role = op.operands[i].role;
    const bool has_result = role == BERTH_ROLE_RESULT && result != node.results.end();
    const Value value = bound.values.emplace_back(has_result ? *result++ : node.input(i));
    berth_operand& operand = bound.command.operands.emplace_back();
    if (!value) continue;
    const ValueInfo& info = graph[value];
    const bool is_converted =
        role == BERTH_ROLE_WEIGHTS && info.constant != nullptr && info.constant->stored_type != 0;
    operand = {.space = SpaceOf(role, info),
               .location = i * kSpacing,
               .tensor = FoldedTensor(is_converted ? info.constant->stored_type : info.type,
                                      OperandShape(graph, node, i, value))};
  }
  for (const berth_attribute_signature& attribute : AttributesOf(op))
    bound.command.attributes.push_back(node.number(attribute.name));
  for (const berth_list_signature& list : ListsOf(op))
    bound.command.lists.push_back(node.list(list.name));
  return bound;
}

NodeCommand Elementwise(const Graph& graph, const Node& node) {
  NodeCommand bound = Bind(graph, node);
  const Shape& shape = graph[node.result()].shape;
  std::vector<Shape> lists = {shape};
  bool broadcasts = false;
  for (size_t i = BERTH_ELEMENTWISE_A; i <= BERTH_ELEMENTWISE_C && node.input(i); ++i) {
    lists.push_back(BroadcastStrides(graph[node.input(i)].shape, shape.size()));
    broadcasts = broadcasts || SizeOf(graph[node.input(i)].shape) != SizeOf(shape);
  }
  if (broadcasts) std::ranges::copy(Simplified(lists), bound.command.lists.begin());
  return bound;
}

NodeCommand Copy(const Graph& graph, Value x, const InputView& from, Value out, const InputView& to,
                 const Shape& shape) {
  NodeCommand bound = Bind(graph, {.op = BERTH_OP_COPY, .inputs = {{}, x}, .results = {out}});
  bound.command.attributes = {static_cast<double>(from.offset), static_cast<double>(to.offset)};
  bound.command.lists = Simplified({shape, from.strides, to.strides});
  if (to.IsContiguous(shape)) bound.command.lists.back().clear();
  return bound;
}

}  // namespace

bool InputView::IsContiguous(const Shape& shape) const {
  return Simplified({shape, strides})[1] == Shape{1};
}

std::optional<InputView> ViewOf(const Graph& graph, const Node& node) {
  const Shape& shape = graph[node.input(1)].shape;
  if (node.op == BERTH_OP_COPY) return InputView{node.list("x_strides"), node.integer("x_offset")};
  if (node.op == kBroadcast)
    return InputView{BroadcastStrides(shape, graph[node.result()].shape.size())};
  if (node.op != kTranspose && node.op != kSlice) return std::nullopt;
  const Shape strides = StridesOf(shape);
  InputView view;
  for (const int64_t axis : node.list("permutation")) view.strides.push_back(strides[axis]);
  for (size_t axis = 0; axis < node.list("steps").size(); ++axis) {
    view.strides.push_back(strides[axis] * node.list("steps")[axis]);
    view.offset += strides[axis] * node.list("starts")[axis];
  }
  return view;
}

std::vector<NodeCommand> CommandsOf(const Graph& graph, const Node& node) {
  if (node.op == BERTH_OP_ELEMENTWISE) return {Elementwise(graph, node)};
  if (const std::optional<InputView> view = ViewOf(graph, node)) {
    const Shape& shape = graph[node.result()].shape;
    return {Copy(graph, node.input(1), *view, node.result(), {StridesOf(shape)}, shape)};
  }
  if (node.op < kFirstGraphOp) return {Bind(graph, node)};
  std::vector<NodeCommand> commands;
  if (node.op != kJoin) return commands;
  const int64_t axis = node.integer("axis");
  InputView to = {StridesOf(graph[node.result()].shape)};
  for (const Value part : std::span(node.inputs).subspan(1)) {
    const Shape& shape = graph[part].shape;
    commands.push_back(Copy(graph, part, {StridesOf(shape)}, node.result(), to, shape));
    to.offset += shape[axis] * to.strides[axis];
  }
  return commands;
}

absl::Status CheckNode(const Graph& graph, const Node& node) {
  if (const berth_op_signature* op = berth_find_op(node.op)) {
    for (const auto& [name, attribute] : node.attributes) {
      const bool is_known =
          std::holds_alternative<double>(attribute)
              ? name == "axis" || name == "axes" ||
                    std::ranges::count(AttributesOf(*op), name, &berth_attribute_signature::name) >
                        0
              : std::ranges::count(ListsOf(*op), name, &berth_list_signature::name) > 0;
      if (!is_known) return Invalid(op->name, " has no attribute ", name, " of that kind");
    }
  }
  for (const NodeCommand& bound : CommandsOf(graph, node))
    BERTH_RETURN_IF_ERROR(
        CheckCommand(bound.command, {.workspace = BERTH_MAX_OPERANDS * kSpacing}));
  return absl::OkStatus();
}

}  // namespace berth
