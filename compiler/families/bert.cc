// BERT: an encoder whose norms follow each sublayer, with learned positions and types.

#include <cmath>

#include "abi/berth_driver.h"
#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"

namespace berth {

Transformer DescribeBert(const Json& config) {
  Transformer model = {
      .vocabulary_size = ReadCount(config["vocab_size"], kMaxWidth, 30522),
      .max_positions = ReadCount(config["max_position_embeddings"], kMaxWidth, 512),
      .width = ReadCount(config["hidden_size"], kMaxWidth, 768),
      .heads = ReadCount(config["num_attention_heads"], kMaxHeads, 12),
      .norm_op = BERTH_OP_LAYER_NORM,
      .norm_epsilon = ReadPositive(config["layer_norm_eps"], 1e-12),
      .activation = ReadActivation(config["hidden_act"], "gelu"),
      .tensor_prefix = "bert.",
      // The pooler and the heads of pre-training do not feed the hidden states.
      .ignored_tensors = {"embeddings.position_ids", "pooler.", "cls."},
      .older_suffixes = {{"LayerNorm.weight", "LayerNorm.gamma"},
                         {"LayerNorm.bias", "LayerNorm.beta"}}};
  const uint32_t width = model.width;
  model.kv_heads = model.heads;
  model.head_width = width / model.heads;
  if (width % model.heads != 0)
    config["num_attention_heads"].Reject("which does not divide hidden_size");
  if (config["position_embedding_type"].String("absolute") != "absolute") {
    config["position_embedding_type"].RejectAsUnsupported("absolute");
  }
  for (const char* key : {"is_decoder", "add_cross_attention"}) {
    if (config[key].Bool(false)) config[key].RejectAsUnsupported();
  }

  const auto norm = [&](const std::string& name) {
    return NormWithBias(name + ".LayerNorm", width);
  };
  const uint32_t ffn_width = ReadCount(config["intermediate_size"], kMaxWidth, 3072);
  for (uint32_t i = 0, layers = ReadCount(config["num_hidden_layers"], kMaxLayers, 12); i < layers;
       ++i) {
    const std::string layer = absl::StrCat("encoder.layer.", i, ".");
    model.layers.push_back({.attention_norm = norm(layer + "attention.output"),
                            .query = Projection(layer + "attention.self.query", width, width),
                            .key = Projection(layer + "attention.self.key", width, width),
                            .value = Projection(layer + "attention.self.value", width, width),
                            .attention_scale = 1 / std::sqrt(model.head_width),
                            .output = Projection(layer + "attention.output.dense", width, width),
                            .ffn_norm = norm(layer + "output"),
                            .up = Projection(layer + "intermediate.dense", ffn_width, width),
                            .down = Projection(layer + "output.dense", width, ffn_width)});
  }
  model.embedding =
      Slice::Matrix("embeddings.word_embeddings.weight", model.vocabulary_size, width);
  model.position_embedding =
      Slice::Matrix("embeddings.position_embeddings.weight", model.max_positions, width);
  model.encoder = {
      .type_embedding = Slice::Matrix("embeddings.token_type_embeddings.weight",
                                      ReadCount(config["type_vocab_size"], kMaxWidth, 2), width),
      .embedding_norm = norm("embeddings")};
  return model;
}

}  // namespace berth
