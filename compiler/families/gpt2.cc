// GPT-2: learned positions, layer norms and biases, and matrices stored transposed.

#include <cmath>

#include "abi/berth_driver.h"
#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"

namespace berth {

Transformer DescribeGpt2(const Json& config) {
  // transformers takes the names that other families have in the place of these.
  const auto either = [&](const char* own, const char* common) {
    return config[config[common].present() ? common : own];
  };
  const Json heads = either("n_head", "num_attention_heads");
  Transformer model = {
      .vocabulary_size = ReadCount(config["vocab_size"], kMaxWidth, 50257),
      .max_positions = ReadCount(either("n_positions", "max_position_embeddings"), kMaxWidth, 1024),
      .width = ReadCount(either("n_embd", "hidden_size"), kMaxWidth, 768),
      .heads = ReadCount(heads, kMaxHeads, 12),
      .norm_op = BERTH_OP_LAYER_NORM,
      .norm_epsilon = ReadPositive(config["layer_norm_epsilon"], 1e-5),
      .activation = ReadActivation(config["activation_function"], "gelu_new"),
      .ties_head = config["tie_word_embeddings"].Bool(true),
      .tensor_prefix = "transformer.",
      .ignored_tensors = {".attn.bias", ".attn.masked_bias"}};
  const uint32_t width = model.width;
  model.kv_heads = model.heads;
  model.head_width = width / model.heads;
  if (width % model.heads != 0) heads.Reject("which does not divide n_embd");
  if (config["add_cross_attention"].Bool(false))
    config["add_cross_attention"].RejectAsUnsupported();
  if (!config["pruned_heads"].Members().empty()) config["pruned_heads"].RejectAsUnsupported();

  const auto norm = [&](const std::string& name) { return NormWithBias(name, width); };
  const auto projection = [](const std::string& name, uint32_t outputs, uint32_t inputs) {
    return Projection(name, outputs, inputs, Slice::Storage::kTransposed);
  };
  const uint32_t ffn_width = ReadCount(config["n_inner"], kMaxWidth, 4 * width);
  const double scale =
      config["scale_attn_weights"].Bool(true) ? 1 / std::sqrt(model.head_width) : 1;
  const bool scales_by_layer = config["scale_attn_by_inverse_layer_idx"].Bool(false);

  const uint32_t layers = ReadCount(either("n_layer", "num_hidden_layers"), kMaxLayers, 12);
  for (uint32_t i = 0; i < layers; ++i) {
    const std::string layer = absl::StrCat("h.", i, ".");
    const Affine qkv = projection(layer + "attn.c_attn", 3 * width, width);
    model.layers.push_back({.attention_norm = norm(layer + "ln_1"),
                            .query = qkv.Rows(0, width),
                            .key = qkv.Rows(width, width),
                            .value = qkv.Rows(2 * width, width),
                            .attention_scale = scales_by_layer ? scale / (i + 1) : scale,
                            .output = projection(layer + "attn.c_proj", width, width),
                            .ffn_norm = norm(layer + "ln_2"),
                            .up = projection(layer + "mlp.c_fc", ffn_width, width),
                            .down = projection(layer + "mlp.c_proj", width, ffn_width)});
  }
  model.embedding = Slice::Matrix("wte.weight", model.vocabulary_size, width);
  model.position_embedding = Slice::Matrix("wpe.weight", model.max_positions, width);
  model.final_norm = norm("ln_f");
  model.head = Slice::Matrix("lm_head.weight", model.vocabulary_size, width);
  return model;
}

}  // namespace berth
