// BERT: an encoder whose norms follow each sublayer, with learned positions and types.

#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"

namespace berth {

Model DescribeBert(const Json& config) {
  Model model = {.vocabulary_size = ReadCount(config["vocab_size"], kMaxWidth, 30522),
                 .max_positions = ReadCount(config["max_position_embeddings"], kMaxWidth, 512),
                 .width = ReadCount(config["hidden_size"], kMaxWidth, 768),
                 .is_encoder = true,
                 .token_types = ReadCount(config["type_vocab_size"], kMaxWidth, 2),
                 .task = Model::Task::kEmbedding,
                 .tensor_prefix = "bert.",
                 // The pooler and the heads of pre-training do not feed the hidden states.
                 .ignored_tensors = {"embeddings.position_ids", "pooler.", "cls."},
                 .older_suffixes = {{"LayerNorm.weight", "LayerNorm.gamma"},
                                    {"LayerNorm.bias", "LayerNorm.beta"}}};
  const uint32_t width = model.width;
  const uint32_t heads = ReadCount(config["num_attention_heads"], kMaxHeads, 12);
  const double epsilon = ReadPositive(config["layer_norm_eps"], 1e-12);
  const uint32_t activation = ReadActivation(config["hidden_act"], "gelu");
  const uint32_t ffn_width = ReadCount(config["intermediate_size"], kMaxWidth, 3072);
  const uint32_t depth = ReadCount(config["num_hidden_layers"], kMaxLayers, 12);
  if (width % heads != 0) config["num_attention_heads"].Reject("which does not divide hidden_size");
  if (config["position_embedding_type"].String("absolute") != "absolute") {
    config["position_embedding_type"].RejectAsUnsupported("absolute");
  }
  for (const char* key : {"is_decoder", "add_cross_attention"}) {
    if (config[key].Bool(false)) config[key].RejectAsUnsupported();
  }
  model.embedding =
      Slice::Matrix("embeddings.word_embeddings.weight", model.vocabulary_size, width);
  const Slice types =
      Slice::Matrix("embeddings.token_type_embeddings.weight", model.token_types, width);
  const Slice positions =
      Slice::Matrix("embeddings.position_embeddings.weight", model.max_positions, width);

  model.hidden_states = [=](Layers& layers) {
    const auto norm = [&](const std::string& name, Value x) {
      return layers.LayerNorm(NormWithBias(name + ".LayerNorm", width), epsilon, x);
    };
    Value x = layers.EmbedTokens();
    x = layers.Add(x, layers.EmbedTokenTypes(types));
    x = norm("embeddings", layers.Add(x, layers.EmbedPositions(positions)));
    for (uint32_t i = 0; i < depth; ++i) {
      const std::string layer = absl::StrCat("encoder.layer.", i, ".");
      const Attention attention = {
          .query = Projection(layer + "attention.self.query", width, width),
          .key = Projection(layer + "attention.self.key", width, width),
          .value = Projection(layer + "attention.self.value", width, width),
          .output = Projection(layer + "attention.output.dense", width, width),
          .heads = heads,
          .kv_heads = heads,
          .scale = AttentionScale(width / heads)};
      x = norm(layer + "attention.output", layers.Add(x, layers.Run(attention, x)));
      const FeedForward network = {.up = Projection(layer + "intermediate.dense", ffn_width, width),
                                   .down = Projection(layer + "output.dense", width, ffn_width),
                                   .activation = activation};
      x = norm(layer + "output", layers.Add(x, layers.Run(network, x)));
    }
    return x;
  };
  return model;
}

}  // namespace berth
