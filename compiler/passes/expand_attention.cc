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
    const int64_t width = builder.shape(node.input(kOutputWeight))[1];
    const int64_t heads = node.integer("heads");
    const int64_t groups = node.integer("kv_heads");
    const Shape by_head = {rows, groups, heads / groups, width / heads};
    Value mixed;
    Value gates;
    if (node.input(kScoreBias)) {
      mixed = AttendWithBias(builder, node);
    } else if (!node.input(kKvPages)) {
      mixed =
          builder.Emit(BERTH_OP_ATTENTION,
                       {AsHeads(builder, ProjectAll(builder, node), by_head), node.input(kKeyMask)},
                       {{"scale", node.number("scale")}}, by_head);
    } else {
      const Value rotation = Rotation(builder, node);
      const bool is_plain = node.input(kValueWeight) && !node.input(kValueNorm) &&
                            node.number("is_gated") == 0 &&
                            (!rotation || builder.shape(rotation)[1] == by_head[3]);
      const Value queries = is_plain
                                ? Store(builder, node, ProjectAll(builder, node), by_head,
                                        {node.input(kQueryNorm), node.input(kKeyNorm), rotation})
                                : PrepareApart(builder, node, rotation, by_head, gates);
      mixed = builder.Op(BERTH_OP_PAGED_ATTENTION,
                         {queries,
                          node.input(kKvPositions),
                          node.input(kKvPageTable),
                          node.input(kKvPages),
                          {},
                          node.input(kSinks)},
                         {{"scale", node.number("scale")}, {"window", node.number("window")}});
    }
    mixed = builder.Reshape(mixed, {rows, width});
    if (gates)
      mixed = builder.Multiply(
          mixed, builder.Apply(BERTH_FUNCTION_SIGMOID, builder.Reshape(gates, {rows, width})));
    if (node.input(kPickedRows)) {
      builder.SetRowCount(node.input(kPickedRowCount));
      mixed = builder.Op(BERTH_OP_GATHER, {node.input(kPickedRows), mixed});
    }
    return builder.Op(BERTH_OP_MATMUL,
                      {mixed, node.input(kOutputWeight), node.input(kOutputWeight + 1),
                       node.input(kSublayerResidual)});
  }

 private:
  // [rows, heads, width of a head]
  static Value AsHeads(GraphBuilder& builder, Value x, const Shape& by_head) {
    return builder.Reshape(x, {by_head[0], builder.size(x) / by_head[0] / by_head[3], by_head[3]});
  }

  // `preparations` are the two norms and the rotation. Returns the queries.
  static Value Store(GraphBuilder& builder, const Node& node, Value qkv, const Shape& by_head,
                     const std::array<Value, 3>& preparations) {
    return builder.Emit(
        BERTH_OP_STORE_KV,
        {AsHeads(builder, qkv, by_head), node.input(kKvPositions), node.input(kKvPageTable),
         node.input(kKvPages), preparations[0], preparations[1], preparations[2]},
        {{"epsilon", node.number("epsilon")}}, by_head);
  }

  // For heads that store_kv cannot prepare by itself. Returns the queries, and sets any `gates`.
  static Value PrepareApart(GraphBuilder& builder, const Node& node, Value rotation,
                            const Shape& by_head, Value& gates) {
    const int64_t rows = by_head[0];
    const auto project = [&](size_t weight) { return Project(builder, node, {&weight, 1}); };
    const auto prepare = [&](Value x, Value norm, Value turn) {
      if (!norm && !turn) return x;
      const Value heads =
          builder.Op(BERTH_OP_ROTATE_HEADS, {AsHeads(builder, x, by_head), norm, turn},
                     {{"epsilon", node.number("epsilon")}});
      return builder.Reshape(heads, {rows, builder.size(x) / rows});
    };
    Value queries = project(kQueryWeight);
    if (node.number("is_gated") != 0) {
      const Value both = builder.Reshape(queries, {rows, node.integer("heads"), 2, by_head[3]});
      queries = builder.Reshape(builder.Narrow(both, 2, 0, 1), {rows, SizeOf(by_head) / rows});
      gates = builder.Narrow(both, 2, 1, 1);
    }
    queries = prepare(queries, node.input(kQueryNorm), rotation);
    if (!node.input(kKeyWeight)) return builder.Reshape(queries, by_head);
    const Value keys = project(kKeyWeight);
    const Value values = node.input(kValueWeight) ? project(kValueWeight) : keys;
    const Value stored = builder.Op(BERTH_OP_CONCAT, {prepare(keys, node.input(kKeyNorm), rotation),
                                                      prepare(values, node.input(kValueNorm), {})});
    return Store(builder, node, builder.Op(BERTH_OP_CONCAT, {queries, stored}), by_head, {});
  }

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
