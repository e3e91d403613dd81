#include "compiler/graph/rewriter.h"
#include "compiler/onnx/passes/passes.h"

namespace berth::onnx_import {

// Static nodes stay as they are, so that only those that the rest of the graph reads are computed.
absl::StatusOr<Graph> FoldConstants(Graph graph) {
  return Rewriter::Run(std::move(graph), [](Rewriter& builder, const Node& node) -> Value {
    Node folded = node;
    bool reads_data = false;
    for (const Value input : node.inputs) reads_data |= input && !builder.IsStatic(input);
    for (Value& input : folded.inputs) {
      if (reads_data && builder.IsStatic(input)) input = builder.Fold(input);
    }
    return folded.inputs != node.inputs ? builder.Reemit(folded) : Value{};
  });
}

}  // namespace berth::onnx_import
