#include "compiler/graph/graph.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/utf8.h"
#include "kernels/command.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// From kFirstGraphOp on.
constexpr std::array<std::string_view, 9> kGraphOpNames = {
    "reshape",        "transpose",    "slice",   "broadcast", "join",
    "self_attention", "feed_forward", "experts", "all_reduce"};

const berth_attribute_signature* FindAttribute(uint32_t op, std::string_view name) {
  const berth_op_signature* signature = berth_find_op(op);
  if (signature == nullptr) return nullptr;
  const auto attributes = AttributesOf(*signature);
  const auto found = std::ranges::find(attributes, name, &berth_attribute_signature::name);
  return found != attributes.end() ? &*found : nullptr;
}

std::string NameOf(Value value) { return absl::StrCat("%", value.index); }

std::string Print(const Graph& graph, const Node& node) {
  std::string line = "  ";
  for (const Value result : node.results)
    absl::StrAppend(&line, NameOf(result), ": ", Describe(graph[result]), " ");
  absl::StrAppend(&line, "= ", OpName(node.op));
  const berth_op_signature* op = berth_find_op(node.op);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i]) continue;
    absl::StrAppend(&line, " ", op != nullptr ? absl::StrCat(op->operands[i].name, "=") : "",
                    NameOf(node.inputs[i]));
  }
  for (const auto& [name, attribute] : node.attributes) {
    absl::StrAppend(&line, " ", name, "=");
    if (!std::holds_alternative<double>(attribute)) {
      absl::StrAppend(&line, "[", absl::StrJoin(node.list(name), ","), "]");
    } else if (const berth_attribute_signature* signature = FindAttribute(node.op, name)) {
      line += DescribeAttribute(*signature, node.number(name));
    } else {
      absl::StrAppend(&line, node.number(name));
    }
  }
  if (node.place != Place{})
    absl::StrAppend(&line, " on chip ", node.place.chip, " in segment ", node.place.segment);
  if (!node.layer.empty()) absl::StrAppend(&line, "  # ", Printable(node.layer));
  return line + "\n";
}

}  // namespace

int64_t SizeOf(std::span<const int64_t> shape) {
  uint64_t size = 1;
  for (const int64_t dimension : shape)
    size = SaturatingMultiply(size, static_cast<uint64_t>(dimension));
  return static_cast<int64_t>(std::min<uint64_t>(size, INT64_MAX));
}

Shape StridesOf(const Shape& shape) {
  Shape strides(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = SizeOf(std::span(shape).subspan(axis + 1));
  return strides;
}

double Node::number(std::string_view name) const {
  const auto found = attributes.find(name);
  if (found != attributes.end() && std::holds_alternative<double>(found->second))
    return std::get<double>(found->second);
  const berth_attribute_signature* signature = FindAttribute(op, name);
  return signature != nullptr ? signature->default_value : 0;
}

const std::vector<int64_t>& Node::list(std::string_view name) const {
  static const auto* const kEmpty = new std::vector<int64_t>;
  const auto found = attributes.find(name);
  const auto* list =
      found != attributes.end() ? std::get_if<std::vector<int64_t>>(&found->second) : nullptr;
  return list != nullptr ? *list : *kEmpty;
}

bool Node::applies(uint32_t function) const {
  return op == BERTH_OP_ELEMENTWISE && number("function") == function;
}

const ValueInfo& Graph::operator[](Value value) const {
  static const auto* const kAbsent = new ValueInfo;
  return value ? values[value.index] : *kAbsent;
}

std::string_view OpName(uint32_t op) {
  return op >= kFirstGraphOp ? kGraphOpNames.at(op - kFirstGraphOp) : berth_find_op(op)->name;
}

uint64_t BytesOf(const ValueInfo& value) {
  return SaturatingMultiply(static_cast<uint64_t>(SizeOf(value.shape)),
                            uint64_t{FindElementType(value.type)->block_bytes});
}

std::string Describe(const ValueInfo& value) {
  const uint32_t stored = value.constant != nullptr ? value.constant->stored_type : 0;
  return absl::StrCat(FindElementType(stored != 0 ? stored : value.type)->name, "[",
                      absl::StrJoin(value.shape, ","), "]");
}

std::string Print(const Graph& graph) {
  std::string text = absl::StrCat("program ", Printable(graph.name), "\n");
  for (const GraphPort& input : graph.inputs) {
    absl::StrAppend(&text, "  ", NameOf(input.value), ": ", Describe(graph[input.value]),
                    " = input ", Quoted(input.port.name()), "\n");
  }
  std::vector<bool> is_shown(graph.values.size());
  const auto show_stored = [&](Value value) {
    const ValueInfo& info = graph[value];
    if ((info.constant == nullptr && !info.is_kv) || is_shown[value.index]) return;
    is_shown[value.index] = true;
    absl::StrAppend(&text, "  ", NameOf(value), ": ", Describe(info), " = ",
                    info.is_kv ? "kv" : "constant " + Printable(info.constant->name), "\n");
  };
  for (const Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, show_stored);
    text += Print(graph, node);
  }
  for (const GraphPort& output : graph.outputs) {
    show_stored(output.value);
    absl::StrAppend(&text, "  output ", Quoted(output.port.name()), " = ", NameOf(output.value),
                    "\n");
  }
  return text;
}

}  // namespace berth
