// Granite: Llama with multipliers on the embedding, the attention scores, each sublayer's result
// and the logits. All but the second are folded into the weights.

#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"

namespace berth {
namespace {

void ApplyMultipliers(const Json& config, Transformer& model) {
  const double embedding = ReadPositive(config["embedding_multiplier"], 1);
  const double attention = ReadPositive(config["attention_multiplier"], 1);
  const auto residual = static_cast<float>(ReadPositive(config["residual_multiplier"], 1));
  const double logits_divisor = ReadPositive(config["logits_scaling"], 1);
  // The head gets the embedding's multiplier so that the two can stay one tensor. The final norm
  // takes it back.
  model.embedding.scale = model.head.scale = static_cast<float>(embedding);
  model.final_norm.weight.scale = static_cast<float>(1 / (embedding * logits_divisor));
  for (TransformerLayer& layer : model.layers) {
    layer.attention_scale = attention;
    for (Affine* last : {&layer.output, &layer.down}) {
      last->weight.scale = residual;
      if (last->bias) last->bias->scale = residual;
    }
  }
}

}  // namespace

Transformer DescribeGranite(const Json& config) {
  Transformer model = DescribeLlama(config);
  ApplyMultipliers(config, model);
  return model;
}

// Granite 4, whose dense models have neither Mamba layers nor experts.
Transformer DescribeGraniteMoeHybrid(const Json& config) {
  // Both default to what is not implemented.
  if (!config["layer_types"].present()) config["layer_types"].RejectAsUnsupported("attention");
  if (config["num_local_experts"].Integer(0, kMaxExperts, 8) > 0)
    config["num_local_experts"].RejectAsUnsupported("0");
  Transformer model = DescribeLlama(config);
  if (config["position_embedding_type"].String("") != "rope") model.rope.reset();

  const uint32_t channels = ReadCount(config["shared_intermediate_size"], kMaxWidth / 2, 1024);
  for (size_t i = 0; i < model.layers.size(); ++i) {
    const std::string name = absl::StrCat("layers.", i, ".shared_mlp.");
    const Affine both = {Slice::Matrix(name + "input_linear.weight", 2 * channels, model.width)};
    model.layers[i].gate = both.Rows(0, channels);
    model.layers[i].up = both.Rows(channels, channels);
    model.layers[i].down = {Slice::Matrix(name + "output_linear.weight", model.width, channels)};
  }
  ApplyMultipliers(config, model);
  return model;
}

}  // namespace berth
