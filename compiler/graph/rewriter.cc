#include "compiler/graph/rewriter.h"

#include "base/status.h"
#include "base/utf8.h"

namespace berth {

absl::StatusOr<Graph> Rewriter::Run(Graph graph, Rule rule) {
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  Rewriter builder(std::move(graph));
  for (const Node& node : nodes) {
    for (const Value input : node.inputs) ++builder.later_readers_[input];
  }
  for (const GraphPort& output : builder.graph().outputs) ++builder.later_readers_[output.value];
  for (const Value kept : builder.graph().kept) ++builder.later_readers_[kept];

  for (Node& node : nodes) {
    for (Value& input : node.inputs) input = builder.Replaced(input);
    builder.SetLayer(node.layer);
    builder.SetPlace(node.place);
    builder.SetRowCount(node.input(BERTH_ROW_COUNT));
    const Value replacement = rule(builder, node);
    if (replacement) builder.Replace(node.result(), replacement);
    if (!builder.status().ok())
      return node.layer.empty() ? builder.status() : Annotate(builder.status(), Quoted(node.layer));
    for (const Value input : node.inputs) --builder.later_readers_[input];
    if (!replacement) builder.Append(std::move(node));
  }
  for (GraphPort& output : builder.graph().outputs) output.value = builder.Replaced(output.value);
  for (Value& kept : builder.graph().kept) kept = builder.Replaced(kept);
  return std::move(builder).Finish();
}

int32_t Rewriter::uses(Value value) const {
  if (!value) return 0;
  const auto later = later_readers_.find(value);
  return readers(value) + (later != later_readers_.end() ? later->second : 0);
}

const Node* Rewriter::SoleProducer(Value value, uint32_t op) const {
  const Node* producer = Producer(value);
  return producer != nullptr && producer->op == op && uses(value) == 1 ? producer : nullptr;
}

void Rewriter::Replace(Value result, Value replacement) {
  if (type(result) != type(replacement) || shape(result) != shape(replacement)) {
    Fail(absl::InternalError(absl::StrCat("a pass replaced ", Describe(graph()[result]), " with ",
                                          Describe(graph()[replacement]))));
  }
  replacements_[result] = replacement;
  later_readers_[replacement] += std::exchange(later_readers_[result], 0);
}

Value Rewriter::Replaced(Value value) const {
  const auto found = replacements_.find(value);
  return found != replacements_.end() ? found->second : value;
}

}  // namespace berth
