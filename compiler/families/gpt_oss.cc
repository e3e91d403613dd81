// gpt-oss: attention with sinks, a window in every second layer, and experts with biases and a
// clamp.

#include "compiler/families/decoder_parts.h"

namespace berth {

Model DescribeGptOss(const Json& config) {
  const DecoderParts parts(
      config, {.max_positions = 131072, .kv_heads = 8, .head_width = 64, .epsilon = 1e-5});
  if (!config["rope_scaling"].present() && !config["rope_parameters"].present())
    config["rope_parameters"].Reject("and must give the rotary settings");
  const Rope rope = ReadRope(config, parts.head_width, parts.max_positions, {.theta = 150'000});
  const std::vector<uint32_t> windows =
      ReadWindows(config, parts.depth, 128, [](uint32_t i) { return i % 2 == 0; });
  const bool has_bias = config["attention_bias"].Bool(true);
  const uint32_t count = ReadCount(config["num_local_experts"], kMaxExperts, 128);
  const uint32_t chosen = ReadCount(config["num_experts_per_tok"], count, std::min(count, 4U));
  const uint32_t channels = ReadCount(config["intermediate_size"], kMaxWidth);
  // transformers has this limit whatever the config says.
  constexpr double kLimit = 7;
  if (config["swiglu_limit"].Number(kLimit) != kLimit)
    config["swiglu_limit"].RejectAsUnsupported("7");

  Model model = parts.NewModel();
  model.hidden_states = [=](Layers& layers) {
    Value x = layers.EmbedTokens();
    for (uint32_t i = 0; i < parts.depth; ++i) {
      const std::string layer = LayerName(i);
      Attention attention = parts.AttentionOf(layer + "self_attn", has_bias, has_bias);
      attention.rope = rope;
      attention.window = windows[i];
      attention.sinks = Slice::Vector(layer + "self_attn.sinks", parts.heads);
      x = layers.Add(x, layers.Run(attention, parts.Norm(layers, layer + "input_layernorm", x)));

      const Value normed = parts.Norm(layers, layer + "post_attention_layernorm", x);
      const std::string name = layer + "mlp.experts";
      Experts experts = parts.ExpertsOf(name, count, channels);
      experts.route = ChooseExperts(
          layers, layers.Project(Projection(layer + "mlp.router", count, parts.width), normed),
          chosen);
      experts.clamp = {.limit = kLimit, .slope = 1.702, .up_offset = 1};
      experts.biases = {Slice::Matrix(name + ".gate_proj.bias", count, channels),
                        Slice::Matrix(name + ".up_proj.bias", count, channels),
                        Slice::Matrix(name + ".down_proj.bias", count, parts.width)};
      x = layers.Add(x, layers.Run(experts, normed));
    }
    return parts.Norm(layers, "norm", x);
  };
  return model;
}

}  // namespace berth
