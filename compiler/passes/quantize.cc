#include <algorithm>
#include <map>

#include "base/status.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"
#include "kernels/command.h"

namespace berth {
namespace {

// An op that lacks the type gets the nearest that is no less exact.
uint32_t TypeFor(const berth_operand_signature& operand, uint32_t wanted) {
  if ((TypesOf(operand) & BERTH_TYPE_BIT(wanted)) != 0) return wanted;
  return wanted == BERTH_TYPE_F16 ? BERTH_TYPE_F32 : BERTH_TYPE_BF16;
}

}  // namespace

absl::StatusOr<Graph> Quantize(Graph graph, uint32_t weight_type) {
  // Four bits in the output head cost more accuracy than anywhere else. An embedding that is tied
  // to it has the same name, and stays one parameter with it.
  std::string head;
  for (const Node& node : graph.nodes) {
    if (weight_type == BERTH_TYPE_Q4_0 && node.op == BERTH_OP_MATMUL &&
        (node.layer == kHeadLayer ||
         std::ranges::count(graph.outputs, node.result(), &GraphPort::value) > 0))
      head = graph[node.input(BERTH_MATMUL_WEIGHT)].constant->name;
  }
  // A constant may also be the operand of another op, which takes it as it is.
  std::map<std::pair<Value, uint32_t>, Value> converted;
  for (Node& node : graph.nodes) {
    const berth_op_signature* op = berth_find_op(node.op);
    for (size_t i = 0; op != nullptr && i < node.inputs.size(); ++i) {
      Value& input = node.inputs[i];
      if (!input || op->operands[i].role != BERTH_ROLE_WEIGHTS) continue;
      ValueInfo info = graph[input];
      if (info.type != BERTH_TYPE_F32 || info.constant->stored_type != 0) continue;
      Constant constant = *info.constant;
      constant.stored_type =
          TypeFor(op->operands[i], constant.name == head ? uint32_t{BERTH_TYPE_Q8_0} : weight_type);
      const auto [entry, is_new] = converted.try_emplace(
          {input, constant.stored_type}, Value{static_cast<int32_t>(graph.values.size())});
      input = entry->second;
      info.constant = std::make_shared<const Constant>(std::move(constant));
      if (is_new) graph.values.push_back(std::move(info));
    }
  }
  for (ValueInfo& value : graph.values) {
    if (value.is_kv && !value.is_recurrent && weight_type != BERTH_TYPE_F32)
      value.type = BERTH_TYPE_F16;
  }
  return graph;
}

absl::StatusOr<Graph> QuantizeKv(Graph graph) {
  const auto has_keys = [](const ValueInfo& value) {
    return value.is_kv && !value.plane.is_plain();
  };
  if (std::ranges::none_of(graph.values, has_keys))
    return Invalid("--kv q8 does not apply: this model keeps no keys and values of heads");
  for (ValueInfo& value : graph.values) {
    if (has_keys(value)) value.type = BERTH_TYPE_Q8_0;
  }
  return graph;
}

}  // namespace berth
