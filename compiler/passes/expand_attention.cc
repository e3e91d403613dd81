#include <map>
#include <tuple>

#include "compiler/graph/rewriter.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"

namespace berth {
namespace {

// Several projections of one input, as one matmul. All or none have a bias.
Value Project(GraphBuilder& builder, const Node& node, std::span<const size_t> weights) {
  std::vector<Slice> matrices;
  std::vector<Slice> biases;
  for (const size_t weight : weights) {
    matrices.push_back(SlicesOf(builder, node.input(weight))[0]);
    if (node.input(weight + 1)) biases.push_back(SlicesOf(builder, node.input(weight + 1))[0]);
  }
  return builder.Op(BERTH_OP_MATMUL,
                    {node.input(kSublayerX), builder.Stored(matrices), builder.Stored(biases)});
}

// Each row has the queries, then the keys, then the values.
Value ProjectAll(GraphBuilder& builder, const Node& node) {
  const auto type_of = [&](size_t weight) {
    return builder.graph()[node.input(weight)].constant->stored_type;
  };
  std::vector<std::vector<size_t>> runs;
  for (const size_t weight : {kQueryWeight, kKeyWeight, kValueWeight}) {
    if (runs.empty() || type_of(runs.back()[0]) != type_of(weight)) runs.emplace_back();
    runs.back().push_back(weight);
  }
  Value all;
  for (const std::vector<size_t>& run : runs) {
    const Value more = Project(builder, node, run);
    all = all ? builder.Op(BERTH_OP_CONCAT, {all, more}) : more;
  }
  return all;
}

class Expander {
 public:
  Value Expand(GraphBuilder& builder, const Node& node) {
    const int64_t rows = builder.shape(node.input(kSublayerX))[0];
    const int64_t width = builder.shape(node.input(kQueryWeight))[0];
    const int64_t heads = node.integer("heads");
    const int64_t groups = node.integer("kv_heads");
    const Shape by_head = {rows, groups, heads / groups, width / heads};
    const Attributes scale = {{"scale", node.number("scale")}};
    Value mixed;
    if (node.input(kScoreBias)) {
      mixed = AttendWithBias(builder, node);
    } else {
      const Value rotation = Rotation(builder, node);
      const Value qkv =
          builder.Reshape(ProjectAll(builder, node), {rows, heads + 2 * groups, width / heads});
      const Value positions = node.input(kKvPositions);
      const Value table = node.input(kKvPageTable);
      const Value pages = node.input(kKvPages);
      if (pages) {
        const Value queries = builder.Emit(
            BERTH_OP_STORE_KV,
            {qkv, positions, table, pages, node.input(kQueryNorm), node.input(kKeyNorm), rotation},
            {{"epsilon", node.number("epsilon")}}, by_head);
        mixed = builder.Op(BERTH_OP_PAGED_ATTENTION, {queries, positions, table, pages}, scale);
      } else {
        mixed = builder.Emit(BERTH_OP_ATTENTION, {qkv, node.input(kKeyMask)}, scale, by_head);
      }
    }
    mixed = builder.Reshape(mixed, {rows, width});
    if (node.input(kPickedRows)) {
      builder.SetRowCount(node.input(kPickedRowCount));
      mixed = builder.Op(BERTH_OP_GATHER, {node.input(kPickedRows), mixed});
    }
    return builder.Op(BERTH_OP_MATMUL,
                      {mixed, node.input(kOutputWeight), node.input(kOutputWeight + 1),
                       node.input(kSublayerResidual)});
  }

 private:
  static Value AttendWithBias(GraphBuilder& builder, const Node& node) {
    const Shape lanes = builder.shape(node.input(kKeyMask));
    const int64_t heads = node.integer("heads");
    std::vector<Value> inputs;
    for (const size_t weight : {kQueryWeight, kKeyWeight, kValueWeight}) {
      const Value all = Project(builder, node, {&weight, 1});
      inputs.push_back(builder.Reshape(
          all, {lanes[0], lanes[1], heads, builder.shape(node.input(weight))[0] / heads}));
    }
    inputs.insert(inputs.end(), {node.input(kScoreBias), node.input(kKeyMask)});
    return builder.Op(BERTH_OP_DENSE_ATTENTION, inputs, {{"scale", node.number("scale")}});
  }

  // A chip looks its rows' positions up once, for all of its layers.
  Value Rotation(GraphBuilder& builder, const Node& node) {
    const Value table = node.input(kRotationTable);
    const Value positions = node.input(kKvPositions);
    if (!table) return {};
    Value& rotation = rotations_[{node.place.chip, table, positions}];
    if (!rotation) rotation = builder.Op(BERTH_OP_EMBED, {positions, table});
    return rotation;
  }

  std::map<std::tuple<uint32_t, Value, Value>, Value> rotations_;
};

}  // namespace

absl::StatusOr<Graph> ExpandAttention(Graph graph) {
  Expander expander;
  return Rewriter::Run(std::move(graph), [&](Rewriter& builder, const Node& node) {
    return node.op == kSelfAttention ? expander.Expand(builder, node) : Value{};
  });
}

}  // namespace berth
