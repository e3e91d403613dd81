#include <map>
#include <set>

#include "base/status.h"
#include "base/utf8.h"
#include "calbin/decoder.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/sublayer_parts.h"

namespace berth {
namespace {

absl::Status CheckSplit(const Graph& graph, uint32_t chips) {
  for (const Node& node : graph.nodes) {
    if (node.op < kFirstGraphOp && UsesKv(node.op) && !HasRowCount(node.op)) {
      return Invalid(Quoted(node.layer), " has ", OpName(node.op),
                     ", whose state cannot be split by head. Use another --parallel.");
    }
    if (node.op != BERTH_OP_PAGED_ATTENTION) continue;
    const int64_t groups = graph[node.result()].shape[1];
    const int64_t heads = groups * graph[node.result()].shape[2];
    if (heads % chips != 0 || (groups % chips != 0 && chips % groups != 0)) {
      return Invalid(heads, " attention heads in ", groups,
                     " groups cannot be shared equally among ", chips, " chips");
    }
  }
  return absl::OkStatus();
}

// Emits one chip's copy of the graph.
class ChipCopy {
 public:
  // `ports` are the graph's inputs as its nodes know them. The builder has the widened ones.
  ChipCopy(GraphBuilder& builder, std::span<const GraphPort> ports, uint32_t chips, uint32_t chip,
           bool splits_rows)
      : builder_(builder), chips_(chips), chip_(chip), splits_rows_(splits_rows) {
    builder.SetPlace({.chip = chip});
    builder.SetLayer("");
    if (!splits_rows) return;
    const int64_t rows = builder.size(ports[kTokens].value);
    first_row_ = builder.Scalar(static_cast<double>(chip * rows), BERTH_TYPE_I32);
    copies_[ports[kTokens].value] = builder.Narrow(Port(kTokens), 0, chip * rows, rows);
    copies_[ports[kPositions].value] = builder.Narrow(Port(kPositions), 1, chip * rows, rows);
    copies_[ports[kRowCount].value] = builder.Subtract(Port(kRowCount), first_row_);
  }

  void Add(const Node& original) {
    Node node = original;
    for (Value& input : node.inputs) input = CopyOf(input);
    builder_.SetLayer(node.layer);
    builder_.SetRowCount(node.input(BERTH_ROW_COUNT));
    if (node.op == BERTH_OP_STORE_KV) {
      with_own_heads_.insert(copies_[original.result()] = StoreKv(std::move(node)));
    } else if (node.op == BERTH_OP_PAGED_ATTENTION) {
      copies_[original.result()] = Attend(std::move(node));
    } else if (node.op == BERTH_OP_GATHER && splits_rows_) {
      copies_[original.result()] = Pick(std::move(node));
    } else if (const Node* copy = builder_.Producer(builder_.Reemit(std::move(node)))) {
      for (size_t i = 0; i < copy->results.size(); ++i)
        copies_[original.results[i]] = copy->results[i];
    }
  }

  Value CopyOf(Value value) const {
    const auto found = copies_.find(value);
    return found != copies_.end() ? found->second : value;
  }

 private:
  Value Port(DecoderInput which) const { return builder_.graph().inputs[which].value; }

  // Every chip must take part, whether or not it needs the result.
  Value Exchange(Value pieces) {
    const Value result =
        builder_.Op(BERTH_OP_ALL_TO_ALL, {pieces}, {{"piece", static_cast<double>(chip_)}});
    builder_.graph().kept.push_back(result);
    return result;
  }

  // [chips, rows, width], with each chip's `x`.
  Value GatherAll(Value x) {
    const int64_t rows = builder_.shape(x)[0];
    const int64_t width = builder_.size(x) / rows;
    return Exchange(builder_.Broadcast(builder_.Reshape(x, {rows, width}), {chips_, rows, width}));
  }

  // Takes [rows, heads, width], with `members` queries for each of `groups`, and then any keys and
  // values. Returns this chip's heads of all rows, in the same form.
  Value OwnHeads(Value x, uint32_t groups, uint32_t members) {
    const Shape shape = builder_.shape(x);
    std::vector<Value> parts;
    for (uint32_t chip = 0; chip < chips_; ++chip) {
      if (!splits_rows_ && chip != chip_) continue;
      const Heads own = HeadsOf(groups * members, groups, chips_, chip);
      std::vector<Value> runs = {builder_.Narrow(x, 1, own.queries.first, own.queries.count)};
      for (int64_t first = int64_t{groups} * members; first < shape[1]; first += groups)
        runs.push_back(builder_.Narrow(x, 1, first + own.keys.first, own.keys.count));
      parts.push_back(builder_.Join(runs, 1));
    }
    if (!splits_rows_ || !builder_.status().ok()) return parts[0];
    const int64_t heads = builder_.shape(parts[0])[1];
    const Value pieces =
        builder_.Reshape(builder_.Join(parts, 0), {chips_, shape[0], heads * shape[2]});
    return builder_.Reshape(Exchange(pieces), {chips_ * shape[0], heads, shape[2]});
  }

  // Makes a store_kv or a paged_attention one for all rows and this chip's heads, but for
  // operand 1.
  Value EmitOnOwnHeads(Node node) {
    const Shape shape = builder_.shape(node.result());
    const Heads own = HeadsOf(shape[1] * shape[2], shape[1], chips_, chip_);
    node.inputs[BERTH_ROW_COUNT] = Port(kRowCount);
    node.inputs[BERTH_PAGED_POSITIONS] = Port(kPositions);
    Value& pages = node.inputs[BERTH_PAGED_KV];
    if (ValueInfo info = builder_.graph()[pages]; info.shape[1] != own.keys.count) {
      info.shape[1] = own.keys.count;
      const Value all_heads = std::exchange(pages, builder_.NewValue(std::move(info)));
      copies_[all_heads] = pages;
    }
    if (node.op == BERTH_OP_PAGED_ATTENTION && node.input(BERTH_PAGED_SINKS)) {
      Value& sinks = node.inputs[BERTH_PAGED_SINKS];
      sinks = builder_.Stored(
          {SlicesOf(builder_, sinks)[0].Rows(own.queries.first, own.queries.count)});
    }
    const Shape result = {builder_.size(Port(kTokens)), own.keys.count,
                          own.queries.count / own.keys.count, shape[3]};
    if (node.op == BERTH_OP_PAGED_ATTENTION)
      node.inputs[1] = builder_.Reshape(node.input(1), result);
    return builder_.Emit(std::move(node), {{.shape = result}});
  }

  Value StoreKv(Node node) {
    const Shape shape = builder_.shape(node.result());
    node.inputs[BERTH_STORE_QKV] = OwnHeads(node.input(BERTH_STORE_QKV), shape[1], shape[2]);
    if (Value& rotation = node.inputs[BERTH_STORE_ROTATION]; rotation && splits_rows_) {
      Value& whole = whole_rotations_[rotation];
      builder_.SetRowCount(Port(kRowCount));
      if (!whole)
        whole =
            builder_.Op(BERTH_OP_EMBED,
                        {Port(kPositions), builder_.Producer(rotation)->input(BERTH_EMBED_TABLE)});
      rotation = whole;
    }
    return EmitOnOwnHeads(std::move(node));
  }

  Value Attend(Node node) {
    const Shape shape = builder_.shape(node.result());
    if (Value& queries = node.inputs[BERTH_PAGED_QUERIES]; !with_own_heads_.contains(queries))
      queries = OwnHeads(builder_.Reshape(queries, {shape[0], shape[1] * shape[2], shape[3]}),
                         shape[1], shape[2]);
    const Value own = EmitOnOwnHeads(std::move(node));
    if (!own) return {};
    const Value by_chip =
        splits_rows_
            ? Exchange(builder_.Reshape(own, {chips_, shape[0], SizeOf(shape) / shape[0] / chips_}))
            : GatherAll(own);
    return builder_.Reshape(builder_.Transpose(by_chip, {1, 0, 2}), shape);
  }

  // The chip that has the row gives it, and the others give zeros.
  Value Pick(Node node) {
    const Shape shape = builder_.shape(node.result());
    node.inputs[BERTH_GATHER_IDS] = builder_.Subtract(node.input(BERTH_GATHER_IDS), first_row_);
    const Value own = builder_.Reemit(std::move(node));
    if (!own) return {};
    return builder_.Reshape(builder_.Reduce(BERTH_REDUCTION_SUM, GatherAll(own), 0), shape);
  }

  GraphBuilder& builder_;
  uint32_t chips_;
  uint32_t chip_;
  bool splits_rows_;
  Value first_row_;
  std::map<Value, Value> copies_;
  std::set<Value> with_own_heads_;
  std::map<Value, Value> whole_rotations_;
};

}  // namespace

absl::StatusOr<Graph> SplitSequence(Graph graph, uint32_t chips, bool splits_rows) {
  BERTH_RETURN_IF_ERROR(CheckSplit(graph, chips));
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const std::vector<GraphPort> ports = graph.inputs;
  GraphBuilder builder(std::move(graph));
  for (const DecoderInput which : {kTokens, kPositions}) {
    if (!splits_rows) break;
    ValueInfo wide = builder.graph()[ports[which].value];
    wide.shape.back() *= chips;
    builder.graph().inputs[which].value = builder.NewValue(std::move(wide));
  }
  for (uint32_t chip = 0; chip < chips; ++chip) {
    ChipCopy copy(builder, ports, chips, chip, splits_rows);
    for (const Node& node : nodes) {
      copy.Add(node);
      BERTH_RETURN_IF_ERROR(builder.status());
    }
    if (chip > 0) continue;
    for (GraphPort& output : builder.graph().outputs) output.value = copy.CopyOf(output.value);
  }
  return std::move(builder).Finish();
}

}  // namespace berth
