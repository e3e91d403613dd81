#include "compiler/families/transformer.h"

namespace berth {

void SetPooling(const Pooling& pooling, Transformer& model) {
  model.pooling = pooling;
  model.head = {};
  model.ties_head = false;
  model.final_norm.weight.scale = 1;  // Any other is for the sake of the logits.
  model.ignored_tensors.insert(model.ignored_tensors.end(),
                               {"lm_head.", "classifier.", "score.", "qa_outputs."});
}

void ForEachSlice(Transformer& model, const std::function<void(Slice&, bool is_gain)>& visit) {
  const auto add = [&](Slice& slice, bool is_gain = false) {
    if (!slice.tensor.empty()) visit(slice, is_gain);
  };
  const auto add_affine = [&](Affine& part) {
    add(part.weight, part.weight.storage == Slice::Storage::kVector);
    if (part.bias) add(*part.bias);
  };
  add(model.embedding);
  if (model.position_embedding) add(*model.position_embedding);
  add(model.head);
  add_affine(model.encoder ? model.encoder->embedding_norm : model.final_norm);
  if (model.encoder) add(model.encoder->type_embedding);
  for (TransformerLayer& layer : model.layers) {
    for (Affine* part : {&layer.attention_norm, &layer.query, &layer.key, &layer.value,
                         &layer.output, &layer.ffn_norm})
      add_affine(*part);
    if (layer.gate) add_affine(*layer.gate);
    add_affine(layer.up);
    add_affine(layer.down);
    if (layer.query_norm) add(*layer.query_norm, true);
    if (layer.key_norm) add(*layer.key_norm, true);
    if (!layer.experts) continue;
    add(layer.experts->router);
    for (std::vector<Slice>* stack :
         {&layer.experts->gates, &layer.experts->ups, &layer.experts->downs}) {
      for (Slice& slice : *stack) add(slice);
    }
  }
}

}  // namespace berth
