// Granite: Llama with multipliers on the embedding, the attention scores, each sublayer's result
// and the logits. All but the second are folded into the weights.

#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"
#include "compiler/families/llama.h"

namespace berth {
namespace {

Model DescribeWithMultipliers(const Json& config, LlamaVariant variant, bool rotates) {
  const double embedding = ReadPositive(config["embedding_multiplier"], 1);
  variant.attention = [rotates, scale = ReadPositive(config["attention_multiplier"], 1)](
                          uint32_t /*i*/, Attention& attention) {
    attention.scale = scale;
    if (!rotates) attention.rope.reset();
  };
  variant.sublayer_scale = static_cast<float>(ReadPositive(config["residual_multiplier"], 1));
  // The head gets the embedding's multiplier so that the two can stay one tensor. The final norm
  // takes it back.
  variant.head_input_scale =
      static_cast<float>(1 / (embedding * ReadPositive(config["logits_scaling"], 1)));
  Model model = DescribeLlamaVariant(config, variant);
  model.embedding.scale = model.head.scale = static_cast<float>(embedding);
  return model;
}

}  // namespace

Model DescribeGranite(const Json& config) {
  return DescribeWithMultipliers(config, ReadLlamaVariant(config),
                                 config["position_embedding_type"].String("rope") == "rope");
}

// Granite 4, whose dense models have neither Mamba layers nor experts.
Model DescribeGraniteMoeHybrid(const Json& config) {
  // Both default to what is not implemented.
  if (!config["layer_types"].present()) config["layer_types"].RejectAsUnsupported("attention");
  if (config["num_local_experts"].Integer(0, kMaxExperts, 8) > 0)
    config["num_local_experts"].RejectAsUnsupported("0");
  const uint32_t channels = ReadCount(config["shared_intermediate_size"], kMaxWidth / 2, 1024);
  LlamaVariant variant = ReadLlamaVariant(config);
  variant.feed_forward = [channels](const DecoderParts& parts, uint32_t i, const FeedForward&) {
    const std::string name = LayerName(i) + "shared_mlp.";
    return FusedNetwork(parts, name + "input_linear", name + "output_linear", channels);
  };
  return DescribeWithMultipliers(config, variant,
                                 config["position_embedding_type"].String("") == "rope");
}

}  // namespace berth
