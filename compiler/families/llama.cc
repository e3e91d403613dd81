// Llama: RMS norms before each sublayer, rotary positions, grouped keys and a gated network.

#include "compiler/families/llama.h"

#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"

namespace berth {
namespace {

// Settings that no variant implements.
void RefuseUnimplemented(const Json& config) {
  if (config["rope_interleaved"].Bool(false)) config["rope_interleaved"].RejectAsUnsupported();
  if (config["use_sliding_window"].Bool(false)) config["use_sliding_window"].RejectAsUnsupported();
  if (config["dual_chunk_attention_config"].present()) {
    config["dual_chunk_attention_config"].RejectAsUnsupported();
  }
  for (const Json& type : config["layer_types"].Elements()) {
    // "attention" is its older name.
    if (type.String() != "full_attention" && type.String() != "attention")
      type.RejectAsUnsupported("full_attention");
  }
}

Affine Linear(const std::string& name, uint32_t outputs, uint32_t inputs, bool has_bias) {
  Affine result = Projection(name + "_proj", outputs, inputs);
  if (!has_bias) result.bias.reset();
  return result;
}

void Scale(Affine& projection, float scale) {
  projection.weight.scale = scale;
  if (projection.bias) projection.bias->scale = scale;
}

}  // namespace

Model DescribeLlamaVariant(const Json& config, const LlamaVariant& variant) {
  RefuseUnimplemented(config);
  Model model = {.vocabulary_size = ReadCount(config["vocab_size"], kMaxWidth),
                 .max_positions = ReadCount(config["max_position_embeddings"], INT32_MAX,
                                            variant.default_max_positions),
                 .width = ReadCount(config["hidden_size"], kMaxWidth),
                 .ties_head = config["tie_word_embeddings"].Bool(false),
                 .tensor_prefix = "model.",
                 .ignored_tensors = {"rotary_emb.inv_freq"}};
  const uint32_t width = model.width;
  const uint32_t heads = ReadCount(config["num_attention_heads"], kMaxHeads);
  const double epsilon = ReadPositive(config["rms_norm_eps"], 1e-6);
  const uint32_t activation = ReadActivation(config["hidden_act"], "silu");
  const uint32_t kv_heads = ReadCount(config["num_key_value_heads"], kMaxHeads, heads);
  const uint32_t head_width = ReadCount(config["head_dim"], kMaxHeadWidth,
                                        variant.default_head_width.value_or(width / heads));
  if (heads % kv_heads != 0) {
    config["num_key_value_heads"].Reject("which does not divide num_attention_heads");
  }
  if (head_width % 2 != 0 || head_width == 0 || head_width > kMaxHeadWidth) {
    config["head_dim"].Reject(absl::StrCat("which makes heads of ", head_width,
                                           " dimensions. They need an even number up to ",
                                           kMaxHeadWidth, "."));
    return model;
  }
  model.rope = ReadRope(config, head_width, model.max_positions);
  const uint32_t ffn_width = ReadCount(config["intermediate_size"], kMaxWidth);
  const uint32_t depth = ReadCount(config["num_hidden_layers"], kMaxLayers);
  model.embedding = Slice::Matrix("embed_tokens.weight", model.vocabulary_size, width);
  model.head = Slice::Matrix("lm_head.weight", model.vocabulary_size, width);

  const auto attention_of = [=](const std::string& name) {
    Attention attention = {
        .query = Linear(name + "q", heads * head_width, width, variant.qkv_bias),
        .key = Linear(name + "k", kv_heads * head_width, width, variant.qkv_bias),
        .value = Linear(name + "v", kv_heads * head_width, width, variant.qkv_bias),
        .output = Linear(name + "o", width, heads * head_width, variant.output_bias),
        .heads = heads,
        .kv_heads = kv_heads,
        .scale = variant.attention_scale.value_or(AttentionScale(head_width)),
        .epsilon = epsilon};
    Scale(attention.output, variant.sublayer_scale);
    if (variant.head_norms) {
      attention.query_norm = Slice::Vector(name + "q_norm.weight", head_width);
      attention.key_norm = Slice::Vector(name + "k_norm.weight", head_width);
    }
    return attention;
  };
  const auto network_of = [=](uint32_t i, const std::string& name) {
    auto network =
        variant.feed_forward(i, {.gate = Linear(name + "gate", ffn_width, width, variant.ffn_bias),
                                 .up = Linear(name + "up", ffn_width, width, variant.ffn_bias),
                                 .down = Linear(name + "down", width, ffn_width, variant.ffn_bias),
                                 .activation = activation});
    if (auto* dense = std::get_if<FeedForward>(&network))
      Scale(dense->down, variant.sublayer_scale);
    return network;
  };
  model.hidden_states = [=](Layers& layers) {
    const auto norm = [&](const std::string& name, Value x, float scale = 1) {
      Affine gain = {Slice::Vector(name + ".weight", width)};
      Scale(gain, scale);
      return layers.RmsNorm(gain, epsilon, x);
    };
    Value x = layers.EmbedTokens();
    for (uint32_t i = 0; i < depth; ++i) {
      const std::string layer = absl::StrCat("layers.", i, ".");
      Value normed = norm(layer + "input_layernorm", x);
      x = layers.Add(x, layers.Run(attention_of(layer + "self_attn."), normed));
      normed = norm(layer + "post_attention_layernorm", x);
      x = layers.Add(x, std::visit([&](const auto& network) { return layers.Run(network, normed); },
                                   network_of(i, layer + "mlp.")));
    }
    const bool has_head = layers.model().task == Model::Task::kNextToken;
    return norm("norm", x, has_head ? variant.head_input_scale : 1);
  };
  return model;
}

LlamaVariant ReadLlamaVariant(const Json& config) {
  const bool attention_bias = config["attention_bias"].Bool(false);
  return {.qkv_bias = attention_bias,
          .output_bias = attention_bias,
          .ffn_bias = config["mlp_bias"].Bool(false),
          .default_max_positions = 2048};
}

Model DescribeLlama(const Json& config) {
  return DescribeLlamaVariant(config, ReadLlamaVariant(config));
}

}  // namespace berth
