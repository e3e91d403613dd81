// Llama: RMS norms before each sublayer, rotary positions, grouped keys and a gated network.
// Mistral and SmolLM3 add windows, and layers without positions.

#include "compiler/families/llama.h"

namespace berth {
namespace {

void RefuseUnimplemented(const Json& config, bool may_slide) {
  if (config["rope_interleaved"].Bool(false)) config["rope_interleaved"].RejectAsUnsupported();
  if (config["dual_chunk_attention_config"].present()) {
    config["dual_chunk_attention_config"].RejectAsUnsupported();
  }
  if (may_slide) return;
  if (config["use_sliding_window"].Bool(false)) config["use_sliding_window"].RejectAsUnsupported();
  for (const Json& type : config["layer_types"].Elements()) {
    // "attention" is its older name.
    if (type.String() != "full_attention" && type.String() != "attention")
      type.RejectAsUnsupported("full_attention");
  }
}

void Scale(Affine& projection, float scale) {
  projection.weight.scale = scale;
  if (projection.bias) projection.bias->scale = scale;
}

}  // namespace

Model DescribeLlamaVariant(const Json& config, const LlamaVariant& variant) {
  RefuseUnimplemented(config, variant.may_slide);
  const DecoderParts parts(config, variant.defaults);
  const Rope rope = ReadRope(config, parts.head_width, parts.max_positions, variant.rope);
  const uint32_t channels = ReadCount(config["intermediate_size"], kMaxWidth);

  const auto attention_of = [=](uint32_t i) {
    const std::string name = LayerName(i) + "self_attn";
    Attention attention = parts.AttentionOf(name, variant.qkv_bias, variant.output_bias);
    attention.rope = rope;
    Scale(attention.output, variant.sublayer_scale);
    if (variant.head_norms) AddHeadNorms(parts, name, attention);
    variant.attention(i, attention);
    return attention;
  };
  const auto network_of = [=](uint32_t i) {
    auto network = variant.feed_forward(
        parts, i, parts.NetworkOf(LayerName(i) + "mlp", channels, variant.ffn_bias));
    if (auto* dense = std::get_if<FeedForward>(&network))
      Scale(dense->down, variant.sublayer_scale);
    return network;
  };
  Model model = parts.NewModel();
  model.exact_context = rope.short_context;
  model.hidden_states = [=](Layers& layers) {
    Value x = layers.EmbedTokens();
    for (uint32_t i = 0; i < parts.depth; ++i) {
      Value normed = parts.Norm(layers, LayerName(i) + "input_layernorm", x);
      x = layers.Add(x, layers.Run(attention_of(i), normed));
      normed = parts.Norm(layers, LayerName(i) + "post_attention_layernorm", x);
      x = layers.Add(x, std::visit([&](const auto& network) { return layers.Run(network, normed); },
                                   network_of(i)));
    }
    const bool has_head = layers.model().task == Model::Task::kNextToken;
    return parts.Norm(layers, "norm", x, has_head ? variant.head_input_scale : 1);
  };
  return model;
}

FeedForward FusedNetwork(const DecoderParts& parts, const std::string& both,
                         const std::string& down, uint32_t channels) {
  const Affine halves = LinearOf(both, 2 * channels, parts.width);
  return {.gate = halves.Rows(0, channels),
          .up = halves.Rows(channels, channels),
          .down = LinearOf(down, parts.width, channels),
          .activation = parts.activation};
}

LlamaVariant ReadLlamaVariant(const Json& config) {
  const bool attention_bias = config["attention_bias"].Bool(false);
  return {.defaults = {.max_positions = 2048},
          .qkv_bias = attention_bias,
          .output_bias = attention_bias,
          .ffn_bias = config["mlp_bias"].Bool(false)};
}

Model DescribeLlama(const Json& config) {
  return DescribeLlamaVariant(config, ReadLlamaVariant(config));
}

Model DescribeMistral(const Json& config) {
  // transformers takes a config with `layer_types` for Ministral, whose layers differ.
  const std::vector<uint32_t> windows =
      ReadWindows(config, ReadCount(config["num_hidden_layers"], kMaxLayers), 4096,
                  [&](uint32_t) { return !IsNull(config, "sliding_window"); });
  return DescribeLlamaVariant(config, {.defaults = {.max_positions = 131072, .kv_heads = 8},
                                       .may_slide = true,
                                       .attention = [=](uint32_t i, Attention& attention) {
                                         attention.window = windows[i];
                                       }});
}

Model DescribeSmolLm3(const Json& config) {
  const uint32_t depth = ReadCount(config["num_hidden_layers"], kMaxLayers);
  const uint32_t interval = ReadCount(config["no_rope_layer_interval"], INT32_MAX, 4);
  // Despite its name, the list has a 1 for each layer with positions.
  const Json list = config["no_rope_layers"];
  std::vector<bool> rotates;
  for (const Json& flag : list.Elements()) rotates.push_back(flag.Integer(0, 1) == 1);
  if (list.present() && rotates.size() < depth)
    list.Reject("and must have a number for each layer");
  while (rotates.size() < depth) rotates.push_back((rotates.size() + 1) % interval != 0);
  const bool slides =
      config["use_sliding_window"].Bool(false) && config["sliding_window"].present();
  const std::vector<uint32_t> windows =
      ReadWindows(config, depth, 0, [&](uint32_t i) { return slides && !rotates[i]; });

  LlamaVariant variant = ReadLlamaVariant(config);
  variant.defaults = {.max_positions = 32768, .kv_heads = 4, .ties_head = true};
  variant.rope.theta = 2e6;
  variant.may_slide = true;
  variant.attention = [=](uint32_t i, Attention& attention) {
    if (!rotates[i]) attention.rope.reset();
    attention.window = windows[i];
  };
  return DescribeLlamaVariant(config, variant);
}

}  // namespace berth
