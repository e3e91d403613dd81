// GPT-2: learned positions, layer norms and biases, and matrices stored transposed.

#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"

namespace berth {

Model DescribeGpt2(const Json& config) {
  // transformers takes the names that other families have in the place of these.
  const auto either = [&](const char* own, const char* common) {
    return config[config[common].present() ? common : own];
  };
  Model model = {
      .vocabulary_size = ReadCount(config["vocab_size"], kMaxWidth, 50257),
      .max_positions = ReadCount(either("n_positions", "max_position_embeddings"), kMaxWidth, 1024),
      .width = ReadCount(either("n_embd", "hidden_size"), kMaxWidth, 768),
      .ties_head = config["tie_word_embeddings"].Bool(true),
      .tensor_prefix = "transformer.",
      .ignored_tensors = {".attn.bias", ".attn.masked_bias"}};
  const uint32_t width = model.width;
  const uint32_t heads = ReadCount(either("n_head", "num_attention_heads"), kMaxHeads, 12);
  const double epsilon = ReadPositive(config["layer_norm_epsilon"], 1e-5);
  const uint32_t activation = ReadActivation(config["activation_function"], "gelu_new");
  if (width % heads != 0)
    either("n_head", "num_attention_heads").Reject("which does not divide n_embd");
  if (config["add_cross_attention"].Bool(false))
    config["add_cross_attention"].RejectAsUnsupported();
  if (!config["pruned_heads"].Members().empty()) config["pruned_heads"].RejectAsUnsupported();
  const uint32_t ffn_width = ReadCount(config["n_inner"], kMaxWidth, 4 * width);
  const double scale = config["scale_attn_weights"].Bool(true) ? AttentionScale(width / heads) : 1;
  const bool scales_by_layer = config["scale_attn_by_inverse_layer_idx"].Bool(false);
  const uint32_t depth = ReadCount(either("n_layer", "num_hidden_layers"), kMaxLayers, 12);
  model.embedding = Slice::Matrix("wte.weight", model.vocabulary_size, width);
  model.head = Slice::Matrix("lm_head.weight", model.vocabulary_size, width);
  const Slice positions = Slice::Matrix("wpe.weight", model.max_positions, width);

  model.hidden_states = [=](Layers& layers) {
    const auto norm = [&](const std::string& name, Value x) {
      return layers.LayerNorm(NormWithBias(name, width), epsilon, x);
    };
    const auto projection = [&](const std::string& name, uint32_t outputs, uint32_t inputs) {
      return Projection(
          name, outputs, inputs,
          layers.model().is_gguf ? Slice::Storage::kMatrix : Slice::Storage::kTransposed);
    };
    Value x = layers.EmbedPositions(positions);
    x = layers.Add(x, layers.EmbedTokens());
    for (uint32_t i = 0; i < depth; ++i) {
      const std::string layer = absl::StrCat("h.", i, ".");
      const Affine qkv = projection(layer + "attn.c_attn", 3 * width, width);
      const Attention attention = {.query = qkv.Rows(0, width),
                                   .key = qkv.Rows(width, width),
                                   .value = qkv.Rows(2 * width, width),
                                   .output = projection(layer + "attn.c_proj", width, width),
                                   .heads = heads,
                                   .kv_heads = heads,
                                   .scale = scales_by_layer ? scale / (i + 1) : scale};
      x = layers.Add(x, layers.Run(attention, norm(layer + "ln_1", x)));
      const FeedForward network = {.up = projection(layer + "mlp.c_fc", ffn_width, width),
                                   .down = projection(layer + "mlp.c_proj", width, ffn_width),
                                   .activation = activation};
      x = layers.Add(x, layers.Run(network, norm(layer + "ln_2", x)));
    }
    return norm("ln_f", x);
  };
  return model;
}

}  // namespace berth
