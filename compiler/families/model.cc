#include "compiler/families/model.h"

#include <set>

#include "base/status.h"
#include "compiler/families/layers.h"

namespace berth {

void SetPooling(const Pooling& pooling, Model& model) {
  model.task = Model::Task::kEmbedding;
  model.pooling = pooling;
  model.head = {};
  model.ties_head = false;
  model.ignored_tensors.insert(model.ignored_tensors.end(),
                               {"lm_head.", "classifier.", "score.", "qa_outputs."});
}

absl::StatusOr<Graph> BuildProgram(const Model& model, ProgramShape shape) {
  Layers layers(model, shape);
  layers.AddOutputs(model.hidden_states(layers));
  return std::move(layers).Finish();
}

absl::StatusOr<std::vector<ModelTensor>> TensorsOf(const Model& model) {
  BERTH_ASSIGN_OR_RETURN(const Graph graph, BuildProgram(model, {.context_length = 1}));
  std::vector<ModelTensor> tensors;
  std::set<std::string_view> names;
  for (const ValueInfo& value : graph.values) {
    if (value.constant == nullptr) continue;
    for (const Slice& slice : value.constant->slices) {
      const bool is_gain =
          slice.storage == Slice::Storage::kVector && !slice.tensor.ends_with("bias");
      if (names.insert(slice.tensor).second) tensors.push_back({slice, is_gain});
    }
  }
  return tensors;
}

}  // namespace berth
