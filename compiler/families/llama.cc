// Llama, and Qwen2 and Qwen3, which differ from it in biases, norms, defaults and experts.

#include <algorithm>
#include <cmath>
#include <set>

#include "abi/berth_driver.h"
#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"

namespace berth {
namespace {

struct Variant {
  bool qkv_bias = false;
  bool output_bias = false;
  bool ffn_bias = false;
  bool head_norms = false;
  uint32_t default_max_positions = 0;
  std::optional<uint32_t> default_head_width;
};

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

Transformer Describe(const Json& config, const Variant& variant) {
  RefuseUnimplemented(config);
  Transformer model = {.vocabulary_size = ReadCount(config["vocab_size"], kMaxWidth),
                       .max_positions = ReadCount(config["max_position_embeddings"], INT32_MAX,
                                                  variant.default_max_positions),
                       .width = ReadCount(config["hidden_size"], kMaxWidth),
                       .heads = ReadCount(config["num_attention_heads"], kMaxHeads),
                       .norm_op = BERTH_OP_RMS_NORM,
                       .norm_epsilon = ReadPositive(config["rms_norm_eps"], 1e-6),
                       .activation = ReadActivation(config["hidden_act"], "silu"),
                       .ties_head = config["tie_word_embeddings"].Bool(false),
                       .tensor_prefix = "model.",
                       .ignored_tensors = {"rotary_emb.inv_freq"}};
  const uint32_t width = model.width;
  model.kv_heads = ReadCount(config["num_key_value_heads"], kMaxHeads, model.heads);
  model.head_width = ReadCount(config["head_dim"], kMaxHeadWidth,
                               variant.default_head_width.value_or(width / model.heads));
  if (model.heads % model.kv_heads != 0) {
    config["num_key_value_heads"].Reject("which does not divide num_attention_heads");
  }
  if (model.head_width % 2 != 0 || model.head_width == 0 || model.head_width > kMaxHeadWidth) {
    config["head_dim"].Reject(absl::StrCat("which makes heads of ", model.head_width,
                                           " dimensions. They need an even number up to ",
                                           kMaxHeadWidth, "."));
    return model;
  }
  model.rope = ReadRope(config, model.head_width, model.max_positions);

  const auto norm = [&](const std::string& name) {
    return Affine{Slice::Vector(name + ".weight", width)};
  };
  const auto projection = [](const std::string& name, uint32_t outputs, uint32_t inputs,
                             bool bias) {
    Affine result = Projection(name + "_proj", outputs, inputs);
    if (!bias) result.bias.reset();
    return result;
  };
  const uint32_t query_width = model.heads * model.head_width;
  const uint32_t kv_width = model.kv_heads * model.head_width;
  const uint32_t ffn_width = ReadCount(config["intermediate_size"], kMaxWidth);

  for (uint32_t i = 0, layers = ReadCount(config["num_hidden_layers"], kMaxLayers); i < layers;
       ++i) {
    const std::string name = absl::StrCat("layers.", i, ".");
    TransformerLayer layer = {
        .attention_norm = norm(name + "input_layernorm"),
        .query = projection(name + "self_attn.q", query_width, width, variant.qkv_bias),
        .key = projection(name + "self_attn.k", kv_width, width, variant.qkv_bias),
        .value = projection(name + "self_attn.v", kv_width, width, variant.qkv_bias),
        .attention_scale = 1 / std::sqrt(model.head_width),
        .output = projection(name + "self_attn.o", width, query_width, variant.output_bias),
        .ffn_norm = norm(name + "post_attention_layernorm"),
        .gate = projection(name + "mlp.gate", ffn_width, width, variant.ffn_bias),
        .up = projection(name + "mlp.up", ffn_width, width, variant.ffn_bias),
        .down = projection(name + "mlp.down", width, ffn_width, variant.ffn_bias)};
    if (variant.head_norms) {
      layer.query_norm = Slice::Vector(name + "self_attn.q_norm.weight", model.head_width);
      layer.key_norm = Slice::Vector(name + "self_attn.k_norm.weight", model.head_width);
    }
    model.layers.push_back(std::move(layer));
  }
  model.embedding = Slice::Matrix("embed_tokens.weight", model.vocabulary_size, width);
  model.final_norm = norm("norm");
  model.head = Slice::Matrix("lm_head.weight", model.vocabulary_size, width);
  return model;
}

Experts DescribeExperts(const Json& config, const std::string& name, uint32_t width) {
  const uint32_t count =
      ReadCount(config[config["num_experts"].present() ? "num_experts" : "num_local_experts"],
                kMaxExperts, 128);
  const uint32_t channels = ReadCount(config["moe_intermediate_size"], kMaxWidth, 768);
  Experts experts = {.router = Slice::Matrix(name + "gate.weight", count, width),
                     .chosen = ReadCount(config["num_experts_per_tok"], count, std::min(count, 8U)),
                     .renormalizes = config["norm_topk_prob"].Bool(false)};
  for (uint32_t i = 0; i < count; ++i) {
    const std::string expert = absl::StrCat(name, "experts.", i, ".");
    experts.gates.push_back(Slice::Matrix(expert + "gate_proj.weight", channels, width));
    experts.ups.push_back(Slice::Matrix(expert + "up_proj.weight", channels, width));
    experts.downs.push_back(Slice::Matrix(expert + "down_proj.weight", width, channels));
  }
  return experts;
}

}  // namespace

Transformer DescribeLlama(const Json& config) {
  const bool attention_bias = config["attention_bias"].Bool(false);
  return Describe(config, {.qkv_bias = attention_bias,
                           .output_bias = attention_bias,
                           .ffn_bias = config["mlp_bias"].Bool(false),
                           .default_max_positions = 2048});
}

Transformer DescribeQwen2(const Json& config) {
  return Describe(config, {.qkv_bias = true, .default_max_positions = 32768});
}

Transformer DescribeQwen3(const Json& config) {
  const bool attention_bias = config["attention_bias"].Bool(false);
  return Describe(config, {.qkv_bias = attention_bias,
                           .output_bias = attention_bias,
                           .head_norms = true,
                           .default_max_positions = 32768,
                           .default_head_width = 128});
}

Transformer DescribeQwen3Moe(const Json& config) {
  const bool attention_bias = config["attention_bias"].Bool(false);
  Transformer model = Describe(config, {.qkv_bias = attention_bias,
                                        .output_bias = attention_bias,
                                        .head_norms = true,
                                        .default_max_positions = 32768});
  const uint32_t step = ReadCount(config["decoder_sparse_step"], kMaxLayers, 1);
  std::set<size_t> dense;
  for (const Json& index : config["mlp_only_layers"].Elements())
    dense.insert(index.Integer(0, kMaxLayers));
  for (size_t i = step - 1; i < model.layers.size(); i += step) {
    if (dense.contains(i)) continue;
    TransformerLayer& layer = model.layers[i];
    layer.experts = DescribeExperts(config, absl::StrCat("layers.", i, ".mlp."), model.width);
    layer.gate.reset();
    layer.up = layer.down = {};
  }
  return model;
}

}  // namespace berth
