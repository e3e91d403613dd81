// Gemma 3 and Gemma 4: a norm before and after each sublayer, a scaled embedding, and layers with
// and without a window, each kind with rotary settings of its own. Gemma 4 adds heads whose size
// differs by layer, layers that read an earlier one's KV, an embedding for each layer, and experts.

#include <cmath>
#include <map>

#include "absl/strings/numbers.h"
#include "compiler/families/decoder_parts.h"

namespace berth {
namespace {

DecoderDefaults GemmaDefaults(uint32_t vocabulary_size, float gain_offset) {
  return {.max_positions = 131072,
          .vocabulary_size = vocabulary_size,
          .heads = 8,
          .kv_heads = 4,
          .head_width = 256,
          .ties_head = true,
          .activation_key = "hidden_activation",
          .activation = "gelu_pytorch_tanh",
          .gain_offset = gain_offset};
}

// The head gets the embedding's scale so that the two can stay one tensor. FinalNorm() takes it
// back.
Model NewGemma(const Json& config, const DecoderParts& parts) {
  Model model = parts.NewModel();
  model.embedding.scale = model.head.scale = std::sqrt(static_cast<float>(parts.width));
  if (const Json cap = config["final_logit_softcapping"]; cap.present())
    model.logit_cap = ReadPositive(cap);
  return model;
}

Value FinalNorm(Layers& layers, const DecoderParts& parts, Value x) {
  const Model& model = layers.model();
  return parts.Norm(layers, "norm", x,
                    model.task == Model::Task::kNextToken ? 1 / model.head.scale : 1);
}

Value AddAttention(Layers& layers, const DecoderParts& parts, const std::string& layer,
                   const Attention& attention, Value x) {
  const Value mixed = layers.Run(attention, parts.Norm(layers, layer + "input_layernorm", x));
  return layers.Add(x, parts.Norm(layers, layer + "post_attention_layernorm", mixed));
}

Value RunNetwork(Layers& layers, const DecoderParts& parts, const std::string& layer,
                 uint32_t channels, Value x) {
  return layers.Run(parts.NetworkOf(layer + "mlp", channels),
                    parts.Norm(layers, layer + "pre_feedforward_layernorm", x));
}

class Gemma4 {
 public:
  explicit Gemma4(const Json& config)
      : parts_(config, GemmaDefaults(262144, 0)),
        windows_(
            ReadWindows(config, parts_.depth, 512, [](uint32_t i) { return (i + 1) % 6 != 0; })),
        own_kv_layers_(parts_.depth -
                       config["num_kv_shared_layers"].Integer(0, parts_.depth - 1, 0)),
        channels_(ReadCount(config["intermediate_size"], kMaxWidth / 2)),
        widens_(config["use_double_wide_mlp"].Bool(false)),
        has_bias_(config["attention_bias"].Bool(false)),
        keys_are_values_(config["attention_k_eq_v"].Bool(false)),
        layer_width_(config["hidden_size_per_layer_input"].Integer(0, kMaxHeadWidth, 256)),
        layer_vocabulary_(ReadCount(config["vocab_size_per_layer_input"], kMaxWidth, 262144)) {
    windows_.back() = 0;
    ReadHeads(config);
    for (uint32_t i = own_kv_layers_; i < parts_.depth; ++i) {
      if (std::count(windows_.begin(), windows_.begin() + own_kv_layers_, windows_[i]) == 0)
        config["num_kv_shared_layers"].Reject("which leaves a kind of layer with no KV to share");
    }
    if (!config["enable_moe_block"].Bool(false)) return;
    experts_ = ReadCount(config["num_experts"], kMaxExperts);
    chosen_ = ReadCount(config["top_k_experts"], experts_);
    expert_channels_ =
        ReadCount(config[config["moe_intermediate_size"].present() ? "moe_intermediate_size"
                                                                   : "expert_intermediate_size"],
                  kMaxWidth);
  }

  Model Describe(const Json& config) const {
    Model model = NewGemma(config, parts_);
    for (uint32_t i = own_kv_layers_; i < parts_.depth; ++i) {
      for (const char* unused : {"self_attn.k_", "self_attn.v_"})
        model.ignored_tensors.push_back(LayerName(i) + unused);
    }
    model.hidden_states = *this;
    return model;
  }

  Value operator()(Layers& layers) const {
    Value x = layers.EmbedTokens();
    const Value layer_inputs = layer_width_ > 0 ? EmbedForLayers(layers, x) : Value{};
    std::map<uint32_t, Cache> caches;  // The latest for each window.
    for (uint32_t i = 0; i < parts_.depth; ++i) {
      const std::string layer = LayerName(i);
      Attention attention = AttentionOf(i);
      if (i < own_kv_layers_)
        caches[windows_[i]] =
            layers.NewKvCache(attention.kv_heads, heads_[i].head_width, windows_[i]);
      attention.cache = caches[windows_[i]];
      x = AddAttention(layers, parts_, layer, attention, x);

      Value y = RunNetwork(layers, parts_, layer,
                           channels_ * (widens_ && i >= own_kv_layers_ ? 2 : 1), x);
      if (experts_ > 0) {
        y = parts_.Norm(layers, layer + "post_feedforward_layernorm_1", y);
        y = layers.Add(y, RunExperts(layers, layer, x));
      }
      x = layers.Add(x, parts_.Norm(layers, layer + "post_feedforward_layernorm", y));

      if (layer_inputs) {
        y = layers.Linear(LinearOf(layer + "per_layer_input_gate", layer_width_, parts_.width), x,
                          parts_.activation);
        y = layers.Multiply(
            y, layers.Narrow(layer_inputs, 1, int64_t{i} * layer_width_, layer_width_));
        y = layers.Linear(LinearOf(layer + "per_layer_projection", parts_.width, layer_width_), y);
        x = layers.Add(x, parts_.Norm(layers, layer + "post_per_layer_input_norm", y));
      }
      x = layers.Multiply(x, layers.Array(Slice::Vector(layer + "layer_scalar", 1)));
    }
    return FinalNorm(layers, parts_, x);
  }

 private:
  // Newer configs give the heads by layer, and older ones for all layers without a window.
  void ReadHeads(const Json& config) {
    heads_.assign(parts_.depth, parts_);
    const auto read = [&](uint32_t i, const Json& width, uint32_t usual_width,
                          const Json& kv_heads) {
      DecoderParts& own = heads_[i];
      own.head_width = ReadCount(width, kMaxHeadWidth, usual_width);
      own.kv_heads = ReadCount(kv_heads, kMaxHeads, own.kv_heads);
      if (own.head_width % 2 != 0) width.Reject("and must be even");
      if (own.heads % own.kv_heads != 0)
        kv_heads.Reject("which does not divide num_attention_heads");
    };
    for (uint32_t i = 0; i < parts_.depth && !config["per_layer_config"].present(); ++i) {
      if (windows_[i] > 0) continue;
      read(i, config["global_head_dim"], 512,
           config[keys_are_values_ ? "num_global_key_value_heads" : "num_key_value_heads"]);
    }
    for (const Json& layer : config["per_layer_config"].Members()) {
      uint32_t i = 0;
      if (!absl::SimpleAtoi(layer.name(), &i) || i >= parts_.depth)
        return layer.Reject("which is for no layer");
      read(i, layer["head_dim"], parts_.head_width, layer["num_key_value_heads"]);
      for (const Json& setting : layer.Members()) {
        if (setting.name() != "head_dim" && setting.name() != "num_key_value_heads")
          setting.RejectAsUnsupported();
      }
    }
    for (uint32_t i = 0; i < parts_.depth; ++i) {
      const Json dictionary =
          config["rope_parameters"][windows_[i] > 0 ? "sliding_attention" : "full_attention"];
      if (!dictionary.present()) dictionary.Reject("and must give the rotary settings");
      ropes_.push_back(ReadRope(config, heads_[i].head_width, parts_.max_positions,
                                {.dictionary = dictionary, .share = 1}));
    }
  }

  Attention AttentionOf(uint32_t i) const {
    const std::string name = LayerName(i) + "self_attn";
    Attention attention = heads_[i].AttentionOf(name, has_bias_, has_bias_);
    AddHeadNorms(heads_[i], name, attention);
    attention.scale = 1;
    attention.rope = ropes_[i];
    attention.normalizes_values = i < own_kv_layers_;
    if (i >= own_kv_layers_ || (keys_are_values_ && windows_[i] == 0)) attention.value.reset();
    if (i >= own_kv_layers_) {
      attention.key.reset();
      attention.key_norm.reset();
    }
    return attention;
  }

  // [rows, layers * layer_width_]
  Value EmbedForLayers(Layers& layers, Value x) const {
    const uint32_t all = parts_.depth * layer_width_;
    Value projected = layers.Linear(LinearOf("per_layer_model_projection", all, parts_.width), x);
    projected = layers.Times(projected, 1 / std::sqrt(parts_.width));
    projected = layers.RotateHeads(
        projected, layer_width_,
        {layers.Array(parts_.Gain("per_layer_projection_norm", layer_width_)), parts_.epsilon});
    const Value embedded = layers.Times(
        layers.EmbedTokens(Slice::Matrix("embed_tokens_per_layer.weight", layer_vocabulary_, all)),
        std::sqrt(layer_width_));
    return layers.Times(layers.Add(layers.Reshape(projected, layers.shape(embedded)), embedded),
                        std::sqrt(0.5));
  }

  Value RunExperts(Layers& layers, const std::string& layer, Value x) const {
    Slice gain = Slice::Vector(layer + "router.scale", parts_.width);
    gain.scale = 1 / std::sqrt(static_cast<float>(parts_.width));
    const Value scores = layers.Project(LinearOf(layer + "router.proj", experts_, parts_.width),
                                        layers.RmsNorm({gain}, parts_.epsilon, x));
    Route route = ChooseExperts(layers, scores, chosen_);
    const Value ids = layers.Cast(route.choices, BERTH_TYPE_I32);
    route.gates = layers.Multiply(
        route.gates,
        layers.Take(layers.Array(Slice::Vector(layer + "router.per_expert_scale", experts_)), ids,
                    0));
    Experts experts = parts_.ExpertsOf(layer + "experts", experts_, expert_channels_);
    experts.route = route;
    const Value y =
        layers.Run(experts, parts_.Norm(layers, layer + "pre_feedforward_layernorm_2", x));
    return parts_.Norm(layers, layer + "post_feedforward_layernorm_2", y);
  }

  DecoderParts parts_;
  std::vector<uint32_t> windows_;
  uint32_t own_kv_layers_;  // The later ones read the last such layer of their kind.
  uint32_t channels_;
  bool widens_;  // Those later layers have twice the channels.
  bool has_bias_;
  bool keys_are_values_;  // In the layers without a window.
  uint32_t layer_width_;  // Of each layer's own embedding.
  uint32_t layer_vocabulary_;
  std::vector<DecoderParts> heads_;  // By layer, like the next.
  std::vector<Rope> ropes_;
  uint32_t experts_ = 0;
  uint32_t chosen_ = 0;
  uint32_t expert_channels_ = 0;
};

}  // namespace

Model DescribeGemma3(const Json& config) {
  if (config["attn_logit_softcapping"].present())
    config["attn_logit_softcapping"].RejectAsUnsupported();
  if (config["use_bidirectional_attention"].Bool(false))
    config["use_bidirectional_attention"].RejectAsUnsupported();
  const DecoderParts parts(config, GemmaDefaults(262208, 1));
  const uint32_t period = ReadCount(config["sliding_window_pattern"], INT32_MAX, 6);
  const std::vector<uint32_t> windows =
      ReadWindows(config, parts.depth, 4096, [&](uint32_t i) { return (i + 1) % period != 0; });
  const Json by_type = config["rope_parameters"];
  const Json scaling = config["rope_scaling"];
  const Rope local = ReadRope(config, parts.head_width, parts.max_positions,
                              {by_type["sliding_attention"], "rope_local_base_freq"});
  const Rope global = ReadRope(config, parts.head_width, parts.max_positions,
                               {scaling.present() ? scaling : by_type["full_attention"],
                                "rope_theta", by_type["full_attention"]["rope_theta"].Number(1e6)});
  const double scale = 1 / std::sqrt(ReadPositive(config["query_pre_attn_scalar"], 256));
  const bool has_bias = config["attention_bias"].Bool(false);
  const uint32_t channels = ReadCount(config["intermediate_size"], kMaxWidth);

  Model model = NewGemma(config, parts);
  model.hidden_states = [=](Layers& layers) {
    Value x = layers.EmbedTokens();
    for (uint32_t i = 0; i < parts.depth; ++i) {
      const std::string layer = LayerName(i);
      Attention attention = parts.AttentionOf(layer + "self_attn", has_bias, has_bias);
      AddHeadNorms(parts, layer + "self_attn", attention);
      attention.scale = scale;
      attention.rope = windows[i] > 0 ? local : global;
      attention.window = windows[i];
      x = AddAttention(layers, parts, layer, attention, x);
      const Value y = RunNetwork(layers, parts, layer, channels, x);
      x = layers.Add(x, parts.Norm(layers, layer + "post_feedforward_layernorm", y));
    }
    return FinalNorm(layers, parts, x);
  };
  return model;
}

Model DescribeGemma4(const Json& config) {
  // With "vision", only an image's tokens see each other.
  if (const Json both_ways = config["use_bidirectional_attention"];
      both_ways.String("vision") != "vision")
    both_ways.RejectAsUnsupported("vision");
  return Gemma4(config).Describe(config);
}

}  // namespace berth
