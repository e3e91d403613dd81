#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/status.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/sublayer_parts.h"

namespace berth {
namespace {

// The graph up to its first gather is cut into stages, each but the last of which ends with a
// feed-forward network. Turn t takes half t % 2 of the rows through stage t / 2. It has segment 2t
// on chip 0, and segment 2t + 1 on the helper.
class Wavefront {
 public:
  Wavefront(Graph graph, uint32_t parts, uint32_t share)
      : nodes_(std::exchange(graph.nodes, {})),
        builder_(std::move(graph)),
        parts_(parts),
        own_parts_(parts - share) {}

  absl::StatusOr<Graph> Build() && {
    // A gather reads rows of both halves, and so comes last, with all that depends on it.
    std::vector<std::vector<Node>> stages(1);
    std::vector<Node> last;
    for (Node& node : nodes_) {
      const auto is_late = [&](Value input) { return wholes_.contains(input); };
      if (node.op == BERTH_OP_GATHER || std::ranges::any_of(node.inputs, is_late)) {
        for (const Value result : node.results) wholes_[result] = {};
        last.push_back(std::move(node));
        continue;
      }
      stages.back().push_back(std::move(node));
      if (stages.back().back().op == kFeedForward) stages.emplace_back();
    }
    rows_ = builder_.shape(stages[0].back().result())[0];
    for (uint32_t turn = 0; turn < 2 * stages.size(); ++turn) {
      const uint32_t half = turn % 2;
      Enter({.segment = 2 * turn});
      AddOwnParts(1 - half);
      AddAnswers(half);
      for (const Node& node : stages[turn / 2])
        node.op == kFeedForward ? Ask(node, half, turn) : EmitHalf(node, half);
    }
    for (const Node& node : last) EmitWhole(node);
    for (GraphPort& output : builder_.graph().outputs) output.value = wholes_.at(output.value);
    return std::move(builder_).Finish();
  }

 private:
  // A half's feed-forward network, from when the helper is asked until the answers are added.
  struct Pending {
    Node node;
    Value sum;
    std::vector<Value> answers;
  };

  void Enter(Place place) {
    builder_.SetPlace(place);
    builder_.SetRowCount({});
  }

  // The operands of an op that have a row for each token are the results of earlier nodes, and the
  // ports that `embed` and the attention ops index with. A row without a token is masked, and does
  // no harm, so every row counts as live.
  Node HalfOf(Node node, uint32_t half) {
    node.inputs[BERTH_ROW_COUNT] = {};
    const bool has_state = node.op < kFirstGraphOp && UsesKv(node.op);
    for (size_t i = 1; i < node.inputs.size(); ++i) {
      Value& input = node.inputs[i];
      if (const auto own = halves_[half].find(input); own != halves_[half].end()) {
        input = own->second;
      } else if ((node.op == BERTH_OP_EMBED && i == BERTH_EMBED_IDS) ||
                 (has_state && i == BERTH_STATE_POSITIONS)) {
        input = halves_[half][input] =
            builder_.Narrow(input, builder_.rank(input) - 1, half * rows_ / 2, rows_ / 2);
      } else if (half == 1 && i == BERTH_STATE_TABLE &&
                 builder_.graph()[node.input(BERTH_STATE)].is_recurrent) {
        // It goes on in the slot that the first half wrote. The source stays as it was, so a chunk
        // that fails can start over.
        input = halves_[half][input] = builder_.View(input, {1, 2}, {0, 0}, /*offset=*/1);
      }
    }
    return node;
  }

  Value EmitWithHalfTheRows(Node node) {
    ValueInfo result = builder_.graph()[node.result()];
    result.shape[0] /= 2;
    builder_.SetLayer(node.layer);
    return builder_.Emit(std::move(node), {std::move(result)});
  }

  void EmitHalf(const Node& node, uint32_t half) {
    Node own = HalfOf(node, half);
    // One that has no rows works on constants alone.
    const auto has_rows = [&](Value input) {
      return input && !builder_.is_constant(input) && !rowless_.contains(input);
    };
    if (std::ranges::any_of(own.inputs, has_rows)) {
      halves_[half][node.result()] = EmitWithHalfTheRows(std::move(own));
      return;
    }
    builder_.SetLayer(node.layer);
    rowless_.insert(halves_[half][node.result()] = builder_.Reemit(std::move(own)));
  }

  Value EmitPart(const Node& node, uint32_t part, Value residual) {
    Node own = KeepChannels(builder_, node, parts_, part);
    own.inputs[kSublayerResidual] = residual;
    own.attributes["is_part"] = 1.0;
    return EmitWithHalfTheRows(std::move(own));
  }

  void Ask(const Node& node, uint32_t half, uint32_t turn) {
    Pending& pending = pending_[half].emplace(Pending{HalfOf(node, half)});
    pending.sum = pending.node.input(kSublayerResidual);
    Enter({.segment = 2 * turn + 1, .chip = 1});
    for (uint32_t part = own_parts_; part < parts_; ++part)
      pending.answers.push_back(EmitPart(pending.node, part, {}));
  }

  void AddOwnParts(uint32_t half) {
    std::optional<Pending>& pending = pending_[half];
    for (uint32_t part = 0; pending && part < own_parts_; ++part)
      pending->sum = EmitPart(pending->node, part, pending->sum);
  }

  void AddAnswers(uint32_t half) {
    std::optional<Pending> pending = std::exchange(pending_[half], std::nullopt);
    if (!pending) return;
    builder_.SetLayer(pending->node.layer);
    const int64_t width = builder_.shape(pending->node.result())[1];
    // `mix`, since every driver has it.
    for (const Value answer : pending->answers) {
      pending->sum = builder_.Op(
          BERTH_OP_MIX, {builder_.Reshape(answer, {rows_ / 2, 1, width}), {}, pending->sum});
    }
    halves_[half][pending->node.result()] = pending->sum;
  }

  void EmitWhole(const Node& original) {
    Node node = original;
    builder_.SetLayer(node.layer);
    for (Value& input : node.inputs) {
      if (halves_[0].contains(input) && !wholes_.contains(input))
        wholes_[input] = builder_.Join(std::array{halves_[0][input], halves_[1][input]}, 0);
      if (const auto whole = wholes_.find(input); whole != wholes_.end()) input = whole->second;
    }
    wholes_[original.result()] = builder_.Reemit(std::move(node));
  }

  std::vector<Node> nodes_;
  GraphBuilder builder_;
  uint32_t parts_;
  uint32_t own_parts_;
  int64_t rows_ = 0;
  // What stands for the values of the original graph.
  std::array<std::map<Value, Value>, 2> halves_;
  std::map<Value, Value> wholes_;
  std::set<Value> rowless_;
  std::array<std::optional<Pending>, 2> pending_;
};

}  // namespace

absl::StatusOr<Graph> ShareWithHelper(Graph graph, uint32_t parts, uint32_t share) {
  size_t networks = 0;
  for (const Node& node : graph.nodes) {
    const bool is_dense = node.op == kFeedForward;
    networks += is_dense ? 1 : 0;
    if (node.op == BERTH_OP_STORE_ENTRIES) return Invalid("it does not take latent attention");
    if (node.op == kExperts || (is_dense && graph[node.input(kUpWeight)].shape[0] < parts))
      return Invalid("it splits dense feed-forward networks, which not every layer has");
  }
  if (networks < 2) return Invalid("the last layer gets no help, and the model has no other");
  return Wavefront(std::move(graph), parts, share).Build();
}

}  // namespace berth
