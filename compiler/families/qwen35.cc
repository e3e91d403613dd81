// Qwen3.5: most layers have a gated delta net, which is recurrent, and the others have gated
// attention. The mixture of experts has a shared expert with a gate of its own.

#include "compiler/families/decoder_parts.h"
#include "kernels/shapes.h"

namespace berth {
namespace {

class DeltaNet {
 public:
  DeltaNet(const Json& config, const DecoderParts& parts)
      : parts_(parts),
        key_heads_(ReadCount(config["linear_num_key_heads"], kMaxHeads, 16)),
        heads_(ReadCount(config["linear_num_value_heads"], kMaxHeads, 32)),
        key_width_(ReadCount(config["linear_key_head_dim"], kMaxHeadWidth, 128)),
        value_width_(ReadCount(config["linear_value_head_dim"], kMaxHeadWidth, 128)),
        taps_(config["linear_conv_kernel_dim"].Integer(2, kMaxCausalHistory + 1, 4)) {
    if (heads_ % key_heads_ != 0)
      config["linear_num_key_heads"].Reject("which does not divide linear_num_value_heads");
  }

  Value Run(Layers& layers, const std::string& name, Value x) const {
    const uint32_t values = heads_ * value_width_;
    const uint32_t channels = 2 * key_heads_ * key_width_ + values;
    const auto project = [&](const char* part, uint32_t outputs,
                             uint32_t activation = BERTH_ACTIVATION_NONE) {
      return layers.Linear(LinearOf(name + part, outputs, parts_.width), x, activation);
    };
    const auto by_head = [&](const char* part) {
      return layers.Array(Slice::Vector(name + part, heads_));
    };

    const Value qkv = project(".in_proj_qkv", channels);
    const Value gates = project(".in_proj_z", values, BERTH_ACTIVATION_SILU);
    const Value rate = layers.Apply(BERTH_FUNCTION_SIGMOID, project(".in_proj_b", heads_));
    Value decay = layers.Add(project(".in_proj_a", heads_), by_head(".dt_bias"));
    decay = layers.Apply(BERTH_FUNCTION_SOFTPLUS, decay);
    // A GGUF file has -exp(A_log) in the place of A_log.
    const bool is_gguf = layers.model().is_gguf;
    const Value speed = is_gguf
                            ? by_head(".A_log")
                            : layers.Times(layers.Apply(BERTH_FUNCTION_EXP, by_head(".A_log")), -1);
    decay = layers.Apply(BERTH_FUNCTION_EXP, layers.Multiply(decay, speed));

    layers.SetLayer(name);
    const Slice taps =
        Slice::Matrix(name + ".conv1d.weight", taps_, channels, Slice::Storage::kTransposed);
    const Value mixed =
        layers.Scan(BERTH_OP_CAUSAL_CONVOLUTION, qkv, {taps_ - 1, channels}, {layers.Array(taps)},
                    {{"activation", static_cast<double>(parts_.activation)}});
    Value y =
        layers.Scan(BERTH_OP_DELTA_RULE, mixed, {heads_, key_width_, value_width_}, {decay, rate},
                    {{"epsilon", 1e-6},
                     {"key_heads", static_cast<double>(key_heads_)},
                     {"cyclic", is_gguf ? 1.0 : 0.0}});
    y = layers.RotateHeads(
        y, value_width_,
        {layers.Array(Slice::Vector(name + ".norm.weight", value_width_)), parts_.epsilon});
    y = layers.Multiply(layers.Reshape(y, layers.shape(gates)), gates);
    return layers.Linear(LinearOf(name + ".out_proj", parts_.width, values), y);
  }

 private:
  DecoderParts parts_;
  uint32_t key_heads_;
  uint32_t heads_;
  uint32_t key_width_;
  uint32_t value_width_;
  uint32_t taps_;
};

// Adds a layer's network to the residual. It is given the layer's name and its normalized input.
using AddNetwork = std::function<Value(Layers&, const DecoderParts&, const std::string&,
                                       Value normed, Value residual)>;

Model Describe(const Json& config, uint32_t kv_heads, const AddNetwork& add_network) {
  const DecoderParts parts(
      config, {.max_positions = 32768, .kv_heads = kv_heads, .head_width = 256, .gain_offset = 1});
  const uint32_t period = ReadCount(config["full_attention_interval"], INT32_MAX, 4);
  const std::vector<size_t> is_recurrent =
      ReadLayerTypes(config["layer_types"], parts.depth, {"full_attention", "linear_attention"},
                     [&](uint32_t i) { return (i + 1) % period != 0; });
  const Rope rope = ReadRope(config, parts.head_width, parts.max_positions, {.share = 0.25});
  const bool has_bias = config["attention_bias"].Bool(false);
  const DeltaNet delta_net(config, parts);

  Model model = parts.NewModel();
  model.ignored_tensors.emplace_back("mtp.");  // It drafts further tokens.
  model.hidden_states = [=](Layers& layers) {
    const auto attend = [&](const std::string& name, Value x) {
      Attention attention = parts.AttentionOf(name, has_bias, has_bias);
      attention.query =
          LinearOf(name + ".q_proj", 2 * parts.heads * parts.head_width, parts.width, has_bias);
      attention.is_gated = true;
      attention.rope = rope;
      AddHeadNorms(parts, name, attention);
      return layers.Run(attention, x);
    };
    Value x = layers.EmbedTokens();
    for (uint32_t i = 0; i < parts.depth; ++i) {
      const std::string layer = LayerName(i);
      const Value normed = parts.Norm(layers, layer + "input_layernorm", x);
      x = layers.Add(x, is_recurrent[i] != 0 ? delta_net.Run(layers, layer + "linear_attn", normed)
                                             : attend(layer + "self_attn", normed));
      x = add_network(layers, parts, layer,
                      parts.Norm(layers, layer + "post_attention_layernorm", x), x);
    }
    return parts.Norm(layers, "norm", x);
  };
  return model;
}

}  // namespace

Model DescribeQwen35(const Json& config) {
  const uint32_t channels = ReadCount(config["intermediate_size"], kMaxWidth);
  return Describe(config, 4,
                  [=](Layers& layers, const DecoderParts& parts, const std::string& layer,
                      Value normed, Value x) {
                    return layers.Add(x,
                                      layers.Run(parts.NetworkOf(layer + "mlp", channels), normed));
                  });
}

Model DescribeQwen35Moe(const Json& config) {
  const uint32_t count = ReadCount(config["num_experts"], kMaxExperts, 256);
  const uint32_t chosen = ReadCount(config["num_experts_per_tok"], count, std::min(count, 8U));
  const uint32_t channels = ReadCount(config["moe_intermediate_size"], kMaxWidth, 512);
  const uint32_t shared_channels =
      ReadCount(config["shared_expert_intermediate_size"], kMaxWidth, 512);
  return Describe(
      config, 2,
      [=](Layers& layers, const DecoderParts& parts, const std::string& layer, Value normed,
          Value x) {
        const Value gate = layers.Apply(
            BERTH_FUNCTION_SIGMOID,
            layers.Project(LinearOf(layer + "mlp.shared_expert_gate", 1, parts.width), normed));
        const Value shared =
            layers.Run(parts.NetworkOf(layer + "mlp.shared_expert", shared_channels), normed);
        x = layers.Add(x, layers.Multiply(shared, gate));
        Experts experts = parts.ExpertsOf(layer + "mlp.experts", count, channels);
        experts.router = Slice::Matrix(layer + "mlp.gate.weight", count, parts.width);
        experts.chosen = chosen;
        experts.renormalizes = true;
        return layers.Add(x, layers.Run(experts, normed));
      });
}

}  // namespace berth
