#include "compiler/gguf_config.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"

namespace berth {
namespace {

using Config = nlohmann::json;

// One file's keys, without the architecture that their names start with.
struct Keys {
  Json operator[](std::string_view name) const {
    return gguf.settings[absl::StrCat(architecture, ".", name)];
  }

  int64_t Count(std::string_view name, std::optional<int64_t> fallback = {}) const {
    return (*this)[name].Integer(1, INT32_MAX, fallback);
  }
  int64_t CountOrZero(std::string_view name) const {
    return (*this)[name].Integer(0, INT32_MAX, 0);
  }

  // Null unless the key is a list of numbers.
  const std::vector<float>* List(std::string_view name) const {
    const auto found = gguf.numbers.find(absl::StrCat(architecture, ".", name));
    return found != gguf.numbers.end() ? &found->second : nullptr;
  }

  // Of a key that has one number, or one for each layer.
  double AtLayer(std::string_view name, size_t layer, std::optional<double> fallback = {}) const {
    const std::vector<float>* list = List(name);
    return list != nullptr && layer < list->size() ? (*list)[layer]
                                                   : (*this)[name].Number(fallback);
  }

  // Without the layers that draft further tokens.
  int64_t depth() const {
    return std::clamp<int64_t>(Count("block_count") - CountOrZero("nextn_predict_layers"), 0,
                               kMaxLayers + 1);
  }

  const Gguf& gguf;
  std::string architecture;
  const Checkpoint& tensors;
  const RopeFactors& factors;
};

Config RopeConfig(const Keys& keys) {
  Config rope = {{"rope_theta", keys["rope.freq_base"].Number(10'000)}};
  if (keys.factors.contains("rope_freqs")) rope["gguf_factors"] = keys.factors.at("rope_freqs");
  const double factor = keys["rope.scaling.factor"].Number(keys["rope.scale_linear"].Number(0));
  const std::string type = keys["rope.scaling.type"].String("linear");
  if (type != "none" && type != "linear" && type != "yarn")
    keys["rope.scaling.type"].RejectAsUnsupported("none, linear and yarn");
  for (const std::string_view name :
       {"attn_factor", "yarn_attn_factor", "yarn_ext_factor", "yarn_log_multiplier"}) {
    const Json key = keys[absl::StrCat("rope.scaling.", name)];
    // These two architectures read theirs.
    const bool is_read = (keys.architecture == "phi3" && name == "attn_factor") ||
                         (keys.architecture == "deepseek2" && name == "yarn_log_multiplier");
    if (key.Number(1) != 1 && !is_read) key.RejectAsUnsupported();
  }
  if (type == "none" || factor == 0) return rope;
  rope.update({{"rope_type", type}, {"factor", factor}});
  if (type != "yarn") return rope;
  rope.update({{"original_max_position_embeddings",
                keys.Count("rope.scaling.original_context_length", keys.Count("context_length"))},
               {"beta_fast", keys["rope.scaling.yarn_beta_fast"].Number(32)},
               {"beta_slow", keys["rope.scaling.yarn_beta_slow"].Number(1)}});
  return rope;
}

// What all but GPT-2 have.
Config Decoder(const Keys& keys) {
  const int64_t width = keys.Count("embedding_length");
  const int64_t heads = keys.Count("attention.head_count");
  const int64_t head_width = keys.Count("attention.key_length", width / heads);
  if (!keys["attention.causal"].Bool(true)) keys["attention.causal"].RejectAsUnsupported();
  if (keys.Count("attention.value_length", head_width) != head_width &&
      keys.architecture != "deepseek2")
    keys["attention.value_length"].RejectAsUnsupported("that of the keys");
  const bool has_experts = keys["expert_used_count"].present();
  return {{"max_position_embeddings", keys.Count("context_length")},
          {"hidden_size", width},
          {"intermediate_size",
           keys.AtLayer("feed_forward_length", 0, has_experts ? std::optional(1.0) : std::nullopt)},
          {"num_hidden_layers", keys.depth()},
          {"num_nextn_predict_layers", keys.CountOrZero("nextn_predict_layers")},
          {"num_attention_heads", heads},
          {"num_key_value_heads", keys.AtLayer("attention.head_count_kv", 0, heads)},
          {"head_dim", head_width},
          {"rms_norm_eps", keys["attention.layer_norm_rms_epsilon"].Number()},
          {"rope_parameters", RopeConfig(keys)},
          {"attention_bias", keys.tensors.contains("blk.0.attn_output.bias")},
          {"mlp_bias", keys.tensors.contains("blk.0.ffn_up.bias")}};
}

// Half an element is added, since the family rounds down.
double RotaryShare(const Keys& keys, const Config& config) {
  const int64_t width = config["head_dim"];
  const int64_t rotated = keys.Count("rope.dimension_count", width);
  return rotated == width ? 1 : (static_cast<double>(rotated) + 0.5) / static_cast<double>(width);
}

// A decoder with no experts, whose heads are rotated whole.
Config Dense(const Keys& keys) {
  Config config = Decoder(keys);
  if (RotaryShare(keys, config) != 1)
    keys["rope.dimension_count"].RejectAsUnsupported("that of the keys");
  if (keys.CountOrZero("expert_count") > 0)
    keys["expert_count"].RejectAsUnsupported("0 in this architecture");
  return config;
}

Config WithoutWindow(const Keys& keys, Config config) {
  if (keys.CountOrZero("attention.sliding_window") > 0)
    keys["attention.sliding_window"].RejectAsUnsupported();
  return config;
}

// Every `period`th layer has no window, unless the file lists the layers that have one.
void AddWindows(const Keys& keys, int64_t period, Config& config) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const int64_t window = keys.CountOrZero("attention.sliding_window");
  if (window > 0) config["sliding_window"] = window;
  for (int64_t i = 0; i < keys.depth(); ++i) {
    const bool slides = keys.List(kPattern) != nullptr
                            ? keys.AtLayer(kPattern, i) != 0
                            : (i + 1) % keys.Count(kPattern, period) != 0;
    config["layer_types"].push_back(slides && window > 0 ? "sliding_attention" : "full_attention");
  }
}

void AddExperts(const Keys& keys, const char* count_name, Config& config) {
  config.update({{count_name, keys.Count("expert_count")},
                 {"num_experts_per_tok", keys.Count("expert_used_count")},
                 {"moe_intermediate_size", keys.AtLayer("expert_feed_forward_length", 0)}});
}

Config Gpt2(const Keys& keys) {
  return {{"n_positions", keys.Count("context_length")},
          {"n_embd", keys.Count("embedding_length")},
          {"n_inner", keys.Count("feed_forward_length")},
          {"n_head", keys.Count("attention.head_count")},
          {"n_layer", keys.Count("block_count")},
          {"layer_norm_epsilon", keys["attention.layer_norm_epsilon"].Number()}};
}

Config Plain(const Keys& keys) { return WithoutWindow(keys, Dense(keys)); }

// Mistral's files have this architecture too.
Config Llama(const Keys& keys) {
  Config config = Dense(keys);
  if (const int64_t window = keys.CountOrZero("attention.sliding_window"); window > 0)
    config.update({{"model_type", "mistral"}, {"sliding_window", window}});
  return config;
}

Config Qwen3Moe(const Keys& keys) {
  Config config = WithoutWindow(keys, Decoder(keys));
  config.update({{"norm_topk_prob", true}, {"partial_rotary_factor", RotaryShare(keys, config)}});
  AddExperts(keys, "num_experts", config);
  return config;
}

Config Granite(const Keys& keys) {
  Config config = Plain(keys);
  const auto multiplier = [&](std::string_view name, double usual) {
    const double given = keys[name].Number(0);
    return given != 0 ? given : usual;
  };
  config.update(
      {{"embedding_multiplier", multiplier("embedding_scale", 1)},
       {"residual_multiplier", multiplier("residual_scale", 1)},
       {"attention_multiplier", multiplier("attention.scale", AttentionScale(config["head_dim"]))},
       {"logits_scaling", multiplier("logit_scale", 1)},
       {"position_embedding_type", keys["rope.scaling.finetuned"].Bool(true) ? "rope" : "nope"}});
  return config;
}

Config Phi3(const Keys& keys) {
  Config config = Decoder(keys);
  config["partial_rotary_factor"] = RotaryShare(keys, config);
  if (const int64_t window = keys.CountOrZero("attention.sliding_window"); window > 0)
    config["sliding_window"] = window;
  if (!keys.factors.contains("rope_factors_long") || !keys.factors.contains("rope_factors_short"))
    return config;
  config["rope_parameters"].update(
      {{"rope_type", "longrope"},
       {"long_factor", keys.factors.at("rope_factors_long")},
       {"short_factor", keys.factors.at("rope_factors_short")},
       {"original_max_position_embeddings", keys.Count("rope.scaling.original_context_length")},
       {"attention_factor", keys["rope.scaling.attn_factor"].Number(1)}});
  return config;
}

// The file's scaling is for the layers without a window.
void AddGemmaSettings(const Keys& keys, Config& config) {
  AddWindows(keys, 6, config);
  config["rope_parameters"] = {
      {"full_attention", config["rope_parameters"]},
      {"sliding_attention", {{"rope_theta", keys["rope.freq_base_swa"].Number(10'000)}}}};
  if (const double cap = keys["final_logit_softcapping"].Number(0); cap != 0)
    config["final_logit_softcapping"] = cap;
}

Config Gemma3(const Keys& keys) {
  Config config = Dense(keys);
  AddGemmaSettings(keys, config);
  // The file does not say. llama.cpp knows the one model that differs, 27B, by its depth.
  config["query_pre_attn_scalar"] =
      keys.depth() == 62 ? keys.Count("embedding_length") / keys.Count("attention.head_count")
                         : config["head_dim"].get<int64_t>();
  return config;
}

Config Gemma4(const Keys& keys) {
  Config config = Decoder(keys);
  AddGemmaSettings(keys, config);
  const int64_t shared = keys.CountOrZero("attention.shared_kv_layers");
  config.update(
      {{"num_kv_shared_layers", shared},
       {"hidden_size_per_layer_input", keys.CountOrZero("embedding_length_per_layer_input")},
       {"use_double_wide_mlp",
        keys.AtLayer("feed_forward_length", keys.depth() - 1) != config["intermediate_size"]}});
  if (const auto table = keys.tensors.find("per_layer_token_embd.weight");
      table != keys.tensors.end())
    config["vocab_size_per_layer_input"] = table->second.shape[0];
  for (int64_t i = 0; i < keys.depth(); ++i) {
    const bool slides = config["layer_types"][i] == "sliding_attention";
    config["per_layer_config"][absl::StrCat(i)] = {
        {"head_dim", keys.Count(slides ? "attention.key_length_swa" : "attention.key_length")},
        {"num_key_value_heads", keys.AtLayer("attention.head_count_kv", i)}};
    const auto has = [&](const char* name) {
      return keys.tensors.contains(absl::StrCat("blk.", i, name));
    };
    if (has(".attn_k.weight") && !has(".attn_v.weight")) config["attention_k_eq_v"] = true;
  }
  if (keys.CountOrZero("expert_count") == 0) return config;
  AddExperts(keys, "num_experts", config);
  config.update({{"enable_moe_block", true}, {"top_k_experts", config["num_experts_per_tok"]}});
  return config;
}

Config GptOss(const Keys& keys) {
  Config config = Decoder(keys);
  AddWindows(keys, 2, config);
  AddExperts(keys, "num_local_experts", config);
  config["intermediate_size"] = config["moe_intermediate_size"];
  // The file has no key for this, and the model was trained so.
  if (config["rope_parameters"].contains("beta_fast"))
    config["rope_parameters"]["truncate"] = false;
  return config;
}

Config Qwen35(const Keys& keys) {
  Config config = WithoutWindow(keys, Decoder(keys));
  const int64_t heads = keys.Count("ssm.time_step_rank");
  config.update({{"partial_rotary_factor", RotaryShare(keys, config)},
                 {"full_attention_interval", keys.Count("full_attention_interval", 4)},
                 {"linear_conv_kernel_dim", keys.Count("ssm.conv_kernel")},
                 {"linear_key_head_dim", keys.Count("ssm.state_size")},
                 {"linear_num_key_heads", keys.Count("ssm.group_count")},
                 {"linear_num_value_heads", heads},
                 {"linear_value_head_dim", keys.Count("ssm.inner_size") / heads}});
  for (int64_t i = 0; keys.List("attention.recurrent_layers") != nullptr && i < keys.depth(); ++i)
    config["layer_types"].push_back(
        keys.AtLayer("attention.recurrent_layers", i) != 0 ? "linear_attention" : "full_attention");
  return config;
}

Config Qwen35Moe(const Keys& keys) {
  Config config = Qwen35(keys);
  AddExperts(keys, "num_experts", config);
  config["shared_expert_intermediate_size"] = keys.Count("expert_shared_feed_forward_length");
  return config;
}

Config Deepseek(const Keys& keys) {
  constexpr std::array<std::string_view, 5> kScorings = {"softmax", "softmax", "sigmoid", "unknown",
                                                         "sqrtsoftplus"};
  Config config = Decoder(keys);
  AddExperts(keys, "n_routed_experts", config);
  config.update({{"qk_rope_head_dim", keys.Count("rope.dimension_count")},
                 {"q_lora_rank", keys["attention.q_lora_rank"].present()
                                     ? Config(keys.Count("attention.q_lora_rank"))
                                     : Config()},
                 {"n_shared_experts", keys.Count("expert_shared_count")},
                 {"routed_scaling_factor", keys["expert_weights_scale"].Number(1)},
                 {"norm_topk_prob", keys["expert_weights_norm"].Bool(false)},
                 {"scoring_func", kScorings[keys["expert_gating_func"].Integer(0, 4, 0)]}});
  return config;
}

// The architecture "deepseek2" has V3 as well. V2 scores its experts otherwise, and is refused.
Config DeepseekV3(const Keys& keys) {
  Config config = WithoutWindow(keys, Deepseek(keys));
  const bool is_split = keys["attention.key_length_mla"].present();
  const std::string suffix = is_split ? "_mla" : "";
  config.update(
      {{"gguf_splits_kv_b", is_split},
       {"head_dim", nullptr},
       {"kv_lora_rank", keys.Count("attention.kv_lora_rank")},
       {"qk_nope_head_dim",
        keys.Count("attention.key_length" + suffix) - keys.Count("rope.dimension_count")},
       {"v_head_dim", keys.Count("attention.value_length" + suffix)},
       {"first_k_dense_replace", keys.CountOrZero("leading_dense_block_count")},
       // Older files lack these two, and llama.cpp then has no groups.
       {"n_group", std::max<int64_t>(keys.CountOrZero("expert_group_count"), 1)},
       {"topk_group", std::max<int64_t>(keys.CountOrZero("expert_group_used_count"), 1)}});
  if (const double weight = 10 * keys["rope.scaling.yarn_log_multiplier"].Number(0);
      weight != 0 && config["rope_parameters"].contains("beta_fast"))
    config["rope_parameters"].update({{"mscale", weight}, {"mscale_all_dim", weight}});
  return config;
}

Config DeepseekV4(const Keys& keys) {
  Config config = Deepseek(keys);
  config["rope_theta"] = config["rope_parameters"]["rope_theta"];
  config["rope_parameters"].erase("rope_theta");
  for (const auto& [own, key] : std::initializer_list<std::pair<const char*, const char*>>{
           {"sliding_window", "attention.sliding_window"},
           {"swiglu_limit", "swiglu_clamp_exp"},
           {"index_n_heads", "attention.indexer.head_count"},
           {"index_head_dim", "attention.indexer.key_length"},
           {"index_topk", "attention.indexer.top_k"},
           {"o_groups", "attention.output_group_count"},
           {"o_lora_rank", "attention.output_lora_rank"},
           {"compress_rope_theta", "attention.compress_rope_freq_base"},
           {"hc_mult", "hyper_connection.count"},
           {"hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations"},
           {"hc_eps", "hyper_connection.epsilon"},
           {"num_hash_layers", "hash_layer_count"}})
    config[own] = keys.AtLayer(key, 0);
  for (int64_t i = 0; i < keys.depth(); ++i) {
    config["compress_ratios"].push_back(keys.AtLayer("attention.compress_ratios", i));
    for (const char* key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"}) {
      if (keys.AtLayer(key, i, config["swiglu_limit"].get<double>()) != config["swiglu_limit"])
        keys[key].RejectAsUnsupported("one limit for all experts");
    }
  }
  return config;
}

struct Architecture {
  std::string_view name;
  std::string_view model_type;
  Config (*read)(const Keys& keys);
};

constexpr std::array kArchitectures = {
    Architecture{"deepseek2", "deepseek_v3", DeepseekV3},
    Architecture{"deepseek4", "deepseek_v4", DeepseekV4},
    Architecture{"gemma3", "gemma3_text", Gemma3},
    Architecture{"gemma4", "gemma4_text", Gemma4},
    Architecture{"gpt-oss", "gpt_oss", GptOss},
    Architecture{"gpt2", "gpt2", Gpt2},
    Architecture{"granite", "granite", Granite},
    Architecture{"llama", "llama", Llama},
    Architecture{"phi3", "phi3", Phi3},
    Architecture{"qwen2", "qwen2", Plain},
    Architecture{"qwen3", "qwen3", Plain},
    Architecture{"qwen35", "qwen3_5_text", Qwen35},
    Architecture{"qwen35moe", "qwen3_5_moe_text", Qwen35Moe},
    Architecture{"qwen3moe", "qwen3_moe", Qwen3Moe},
    Architecture{"smollm3", "smollm3", Plain},
};

}  // namespace

std::vector<std::string_view> GgufArchitectures() {
  std::vector<std::string_view> names(kArchitectures.size());
  std::ranges::transform(kArchitectures, names.begin(), &Architecture::name);
  return names;
}

std::string GgufConfig(const Gguf& gguf, const Checkpoint& tensors, const RopeFactors& factors) {
  const Keys keys = {gguf, gguf.settings["general.architecture"].String(), tensors, factors};
  const Architecture& architecture =
      *std::ranges::find(kArchitectures, keys.architecture, &Architecture::name);
  const auto embedding = tensors.find("token_embd.weight");
  Config config = {{"model_type", architecture.model_type},
                   {"vocab_size", embedding != tensors.end() ? embedding->second.shape[0] : 1},
                   {"tie_word_embeddings", !tensors.contains("output.weight")}};
  config.update(architecture.read(keys));
  return config.dump(-1, ' ', false, Config::error_handler_t::replace);
}

}  // namespace berth
