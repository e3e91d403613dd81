// BERT: an encoder whose norms follow each sublayer, with learned positions and types.

#include "compiler/families/bert.h"

#include "absl/strings/str_cat.h"

namespace berth {

Value EncoderLayers::Run(Layers& layers, Value x, Value score_bias) const {
  const uint32_t width = layers.model().width;
  x = layers.LayerNorm(NormWithBias("embeddings.LayerNorm", width), epsilon, x);
  for (uint32_t i = 0; i < depth; ++i) {
    const auto name = [&](std::string_view part) { return absl::StrCat(prefix, i, ".", part); };
    const Attention attention = {.query = Projection(name(names.query), width, width),
                                 .key = Projection(name(names.key), width, width),
                                 .value = Projection(name(names.value), width, width),
                                 .output = Projection(name(names.output), width, width),
                                 .heads = heads,
                                 .kv_heads = heads,
                                 .scale = AttentionScale(width / heads),
                                 .score_bias = score_bias};
    x = layers.Add(x, layers.Run(attention, x));
    x = layers.LayerNorm(NormWithBias(name(names.attention_norm), width), epsilon, x);
    const FeedForward network = {.up = Projection(name(names.up), ffn_width, width),
                                 .down = Projection(name(names.down), width, ffn_width),
                                 .activation = activation};
    x = layers.Add(x, layers.Run(network, x));
    x = layers.LayerNorm(NormWithBias(name(names.ffn_norm), width), epsilon, x);
  }
  return x;
}

uint32_t ReadHeads(const Json& heads, uint32_t width) {
  const uint32_t count = ReadCount(heads, kMaxHeads, 12);
  if (width % count != 0) heads.Reject("which does not divide hidden_size");
  return count;
}

Model ReadBertSizes(const Json& config, uint32_t default_vocabulary_size) {
  Model model = {
      .vocabulary_size = ReadCount(config["vocab_size"], kMaxWidth, default_vocabulary_size),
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
  model.embedding =
      Slice::Matrix("embeddings.word_embeddings.weight", model.vocabulary_size, model.width);
  return model;
}

EncoderLayers ReadBertLayers(const Json& config, uint32_t width) {
  if (config["position_embedding_type"].String("absolute") != "absolute")
    config["position_embedding_type"].RejectAsUnsupported("absolute");
  for (const char* key : {"is_decoder", "add_cross_attention"}) {
    if (config[key].Bool(false)) config[key].RejectAsUnsupported();
  }
  return {.depth = ReadCount(config["num_hidden_layers"], kMaxLayers, 12),
          .heads = ReadHeads(config["num_attention_heads"], width),
          .ffn_width = ReadCount(config["intermediate_size"], kMaxWidth, 3072),
          .activation = ReadActivation(config["hidden_act"], "gelu"),
          .epsilon = ReadPositive(config["layer_norm_eps"], 1e-12),
          .prefix = "encoder.layer.",
          .names = {"attention.self.query", "attention.self.key", "attention.self.value",
                    "attention.output.dense", "attention.output.LayerNorm", "intermediate.dense",
                    "output.dense", "output.LayerNorm"}};
}

Slice TokenTypesOf(const Model& model) {
  return Slice::Matrix("embeddings.token_type_embeddings.weight", model.token_types, model.width);
}

Model DescribeBert(const Json& config) {
  Model model = ReadBertSizes(config, 30522);
  const uint32_t width = model.width;
  const EncoderLayers stack = ReadBertLayers(config, width);
  const Slice types = TokenTypesOf(model);
  const Slice positions =
      Slice::Matrix("embeddings.position_embeddings.weight", model.max_positions, width);
  model.hidden_states = [=](Layers& layers) {
    Value x = layers.EmbedTokens();
    x = layers.Add(x, layers.EmbedTokenTypes(types));
    return stack.Run(layers, layers.Add(x, layers.EmbedPositions(positions)));
  };
  model.classify = [=](Layers& layers, Value x) {
    x = layers.Apply(BERTH_FUNCTION_TANH,
                     layers.Project(Projection("pooler.dense", width, width), x));
    return layers.Project(Projection("classifier", layers.model().labels, width), x);
  };
  return model;
}

}  // namespace berth
