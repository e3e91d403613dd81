// The part of GraphBuilder that computes static values with the reference kernels.

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/hash.h"
#include "base/status.h"
#include "compiler/graph/builder.h"
#include "compiler/graph/commands.h"
#include "kernels/reference/interpreter.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// A smaller result is computed once and held.
constexpr uint64_t kLeastLazyBytes = 16 * kKiB;
// A longer chain is cut by holding its result, since a graph that uses values twice would take
// exponential time.
constexpr uint32_t kMostFoldedNodes = 32;
constexpr uint64_t kMostFoldedBytes = 2 * kGiB;

// Runs the only node of a graph whose other values are constants.
absl::StatusOr<std::string> Compute(const Graph& graph, Value wanted) {
  const Node& node = graph.nodes[0];
  if (node.op == kReshape) {
    BERTH_ASSIGN_OR_RETURN(const std::string all, graph[node.input(1)].constant->read());
    return all.substr(node.integer("offset") * FindElementType(graph[wanted].type)->block_bytes,
                      BytesOf(graph[wanted]));
  }
  std::vector<uint64_t> offsets = {0};
  for (const ValueInfo& value : graph.values)
    offsets.push_back(offsets.back() + RoundUp(BytesOf(value), uint64_t{8}));
  std::vector<std::byte> memory(offsets.back());
  for (size_t i = 0; i < graph.values.size(); ++i) {
    if (graph.values[i].constant == nullptr) continue;
    BERTH_ASSIGN_OR_RETURN(const std::string bytes, graph.values[i].constant->read());
    if (bytes.size() != BytesOf(graph.values[i]))
      return Invalid("a constant ", Describe(graph.values[i]), " has ", bytes.size(), " bytes");
    std::memcpy(&memory[offsets[i]], bytes.data(), bytes.size());
  }
  // A parameter's id is its offset too.
  reference::Interpreter interpreter(
      [&](uint64_t id, uint64_t offset, MutableBytes out) {
        std::memcpy(out.data(), &memory[id + offset], out.size());
        return absl::OkStatus();
      },
      /*kv_page_count=*/0);
  for (auto& [command, values] : CommandsOf(graph, node)) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (!values[i]) continue;
      berth_operand& operand = command.operands[i];
      if (operand.space == BERTH_SPACE_CONSTANT) operand.space = BERTH_SPACE_WORKSPACE;
      operand.location = offsets[values[i].index];
      operand.tensor.type = graph[values[i]].type;
    }
    BERTH_RETURN_IF_ERROR(interpreter.Run(command, {.workspace = memory.data()}));
  }
  return std::string(reinterpret_cast<const char*>(&memory[offsets[wanted.index]]),
                     BytesOf(graph[wanted]));
}

// One of the results of a node whose inputs are constants.
absl::StatusOr<Constant> ResultOf(const Graph& graph, const Node& node, size_t result) {
  auto alone = std::make_shared<Graph>();
  Node& copy = alone->nodes.emplace_back(Node{node.op, node.inputs, node.attributes, node.results});
  Constant constant = {.folded_nodes = 1};
  uint64_t bytes = 0;
  for (std::vector<Value>* values : {&copy.inputs, &copy.results}) {
    for (Value& value : *values) {
      if (!value) continue;
      const ValueInfo& info = alone->values.emplace_back(graph[value]);
      value.index = static_cast<int32_t>(alone->values.size() - 1);
      bytes = SaturatingAdd(bytes, BytesOf(info));
      if (info.constant != nullptr) constant.folded_nodes += info.constant->folded_nodes;
    }
  }
  if (bytes > kMostFoldedBytes) {
    return Invalid("computing a constant would take ", FormatBytes(bytes), ", and the limit is ",
                   FormatBytes(kMostFoldedBytes));
  }
  // Printing rounds numbers, so they are added exactly.
  std::string recipe = absl::StrCat(Print(*alone), result);
  for (const auto& [name, attribute] : copy.attributes)
    absl::StrAppend(&recipe, " ", std::bit_cast<uint64_t>(copy.number(name)));
  for (const ValueInfo& info : alone->values) {
    if (info.constant != nullptr) absl::StrAppend(&recipe, " ", info.constant->name);
  }
  constant.name = absl::StrCat(OpName(node.op), " ", HexDigest(AsBytes(recipe)));
  constant.read = [alone, wanted = copy.results[result]] { return Compute(*alone, wanted); };
  return constant;
}

}  // namespace

Value GraphBuilder::Fold(Value value) {
  if (!status_.ok()) return {};
  if (!IsStatic(value)) return Fail(Invalid("a value is not known until the model runs"));
  const auto folded = [&](Value next) {
    return !next || is_constant(next) ? next : facts_[next.index].folded;
  };
  // Not recursive, since a file decides how deep this goes.
  for (std::vector<Value> pending = {value}; !pending.empty() && status_.ok();) {
    const Value next = pending.back();
    if (folded(next)) {
      pending.pop_back();
      continue;
    }
    Node node = *Producer(next);
    for (Value& input : node.inputs) {
      if (input && !folded(input)) pending.push_back(input);
      input = folded(input);
    }
    if (pending.back() != next) continue;
    absl::StatusOr<Constant> constant =
        ResultOf(graph_, node, std::ranges::find(node.results, next) - node.results.begin());
    if (!constant.ok()) return Fail(constant.status());
    Value result;
    if (BytesOf(graph_[next]) >= kLeastLazyBytes && constant->folded_nodes <= kMostFoldedNodes) {
      result = Lazy(type(next), shape(next), *std::move(constant));
    } else {
      absl::StatusOr<std::string> bytes = constant->read();
      result =
          bytes.ok() ? Literal(type(next), shape(next), *std::move(bytes)) : Fail(bytes.status());
    }
    facts_[next.index].folded = result;
  }
  return folded(value);
}

absl::StatusOr<std::string> GraphBuilder::Evaluate(Value value) {
  const Value constant = Fold(value);
  BERTH_RETURN_IF_ERROR(status_);
  return graph_[constant].constant->read();
}

}  // namespace berth
