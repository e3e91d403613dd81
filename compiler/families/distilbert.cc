// DistilBERT: BERT's layers under other names, without token types or a pooler.

#include "compiler/families/bert.h"

namespace berth {

Model DescribeDistilBert(const Json& config) {
  Model model = {.vocabulary_size = ReadCount(config["vocab_size"], kMaxWidth, 30522),
                 .max_positions = ReadCount(config["max_position_embeddings"], kMaxWidth, 512),
                 .width = ReadCount(config["dim"], kMaxWidth, 768),
                 .is_encoder = true,
                 .task = Model::Task::kEmbedding,
                 .tensor_prefix = "distilbert.",
                 .ignored_tensors = {"embeddings.position_ids", "vocab_", "pre_classifier."}};
  const uint32_t width = model.width;
  const EncoderLayers stack = {
      .depth = ReadCount(config["n_layers"], kMaxLayers, 6),
      .heads = ReadHeads(config["n_heads"], width),
      .ffn_width = ReadCount(config["hidden_dim"], kMaxWidth, 3072),
      .activation = ReadActivation(config["activation"], "gelu"),
      .epsilon = 1e-12,
      .prefix = "transformer.layer.",
      .names = {"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin",
                "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"}};
  model.embedding =
      Slice::Matrix("embeddings.word_embeddings.weight", model.vocabulary_size, width);
  // With `sinusoidal_pos_embds` too, the checkpoint holds the table.
  const Slice positions =
      Slice::Matrix("embeddings.position_embeddings.weight", model.max_positions, width);

  model.hidden_states = [=](Layers& layers) {
    const Value tokens = layers.EmbedTokens();
    return stack.Run(layers, layers.Add(tokens, layers.EmbedPositions(positions)));
  };
  model.classify = [=](Layers& layers, Value x) {
    x = layers.Project(Projection("pre_classifier", width, width), x, BERTH_ACTIVATION_RELU);
    return layers.Project(Projection("classifier", layers.model().labels, width), x);
  };
  return model;
}

}  // namespace berth
