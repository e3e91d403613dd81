#include "compiler/gguf_tensors.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "compiler/source/packed_tensors.h"
#include "compiler/source/tensor_views.h"

namespace berth {
namespace {

// GGUF's name of a tensor within its layer, and that of transformers. An entry for a whole name
// comes first. Any other is for a name without its ending, which stays.
using Names = std::pair<std::string_view, std::string_view>;

constexpr auto kUsual = std::to_array<Names>({
    {"token_embd", "embed_tokens"},
    {"output_norm", "norm"},
    {"output", "lm_head"},
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_sinks.weight", "self_attn.sinks"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps.weight", "mlp.experts.gate_proj"},
    {"ffn_up_exps.weight", "mlp.experts.up_proj"},
    {"ffn_down_exps.weight", "mlp.experts.down_proj"},
    {"ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"},
});

constexpr auto kGpt2 = std::to_array<Names>({
    {"token_embd", "wte"},
    {"position_embd", "wpe"},
    {"output_norm", "ln_f"},
    {"attn_norm", "ln_1"},
    {"attn_qkv", "attn.c_attn"},
    {"attn_output", "attn.c_proj"},
    {"ffn_norm", "ln_2"},
    {"ffn_up", "mlp.c_fc"},
    {"ffn_down", "mlp.c_proj"},
});

constexpr auto kPhi3 = std::to_array<Names>({
    {"attn_qkv", "self_attn.qkv_proj"},
    {"ffn_up", "mlp.gate_up_proj"},
});

constexpr auto kGemma = std::to_array<Names>({
    {"ffn_norm", "pre_feedforward_layernorm"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
    {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
    {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
    {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
    {"layer_output_scale.weight", "layer_scalar"},
    {"per_layer_token_embd", "embed_tokens_per_layer"},
    {"per_layer_model_proj", "per_layer_model_projection"},
    {"per_layer_proj_norm", "per_layer_projection_norm"},
    {"inp_gate", "per_layer_input_gate"},
    {"proj", "per_layer_projection"},
    {"post_norm", "post_per_layer_input_norm"},
    {"ffn_gate_inp.weight", "router.proj.weight"},
    {"ffn_gate_inp.scale", "router.scale"},
    {"ffn_down_exps.scale", "router.per_expert_scale"},
    {"ffn_gate_exps.weight", "experts.gate_proj"},
    {"ffn_up_exps.weight", "experts.up_proj"},
    {"ffn_down_exps.weight", "experts.down_proj"},
    {"ffn_gate_up_exps.weight", "experts.gate_up_proj"},
});

constexpr auto kGptOss = std::to_array<Names>({
    {"ffn_gate_inp", "mlp.router"},
    {"ffn_gate_exps.bias", "mlp.experts.gate_proj.bias"},
    {"ffn_up_exps.bias", "mlp.experts.up_proj.bias"},
    {"ffn_down_exps.bias", "mlp.experts.down_proj.bias"},
});

constexpr auto kQwen35 = std::to_array<Names>({
    {"attn_qkv", "linear_attn.in_proj_qkv"},
    {"attn_gate", "linear_attn.in_proj_z"},
    {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"ssm_a", "linear_attn.A_log"},
    {"ssm_dt.bias", "linear_attn.dt_bias"},
    {"ssm_conv1d", "linear_attn.conv1d"},
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj"},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
});

constexpr auto kDeepseek = std::to_array<Names>({
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
    {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
    {"ffn_down_shexp", "mlp.shared_experts.down_proj"},
});

constexpr auto kDeepseekV3 = std::to_array<Names>({
    {"attn_q_a_norm", "self_attn.q_a_layernorm"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
    {"attn_kv_b", "self_attn.kv_b_proj"},
    {"attn_k_b", "self_attn.k_b_proj"},
    {"attn_v_b", "self_attn.v_b_proj"},
});

constexpr auto kDeepseekV4 = std::to_array<Names>({
    {"output_hc_fn.weight", "hc_head.hc_fn"},
    {"output_hc_base.weight", "hc_head.hc_base"},
    {"output_hc_scale.weight", "hc_head.hc_scale"},
    {"hc_attn_fn.weight", "attn_hc.fn"},
    {"hc_attn_base.weight", "attn_hc.base"},
    {"hc_attn_scale.weight", "attn_hc.scale"},
    {"hc_ffn_fn.weight", "ffn_hc.fn"},
    {"hc_ffn_base.weight", "ffn_hc.base"},
    {"hc_ffn_scale.weight", "ffn_hc.scale"},
    {"attn_q_a_norm", "self_attn.q_a_norm"},
    {"attn_kv", "self_attn.kv_proj"},
    {"attn_kv_a_norm", "self_attn.kv_norm"},
    {"attn_output_a", "self_attn.o_a_proj"},
    {"attn_output_b", "self_attn.o_b_proj"},
    {"attn_compressor_kv", "self_attn.compressor.kv_proj"},
    {"attn_compressor_gate", "self_attn.compressor.gate_proj"},
    {"attn_compressor_ape.weight", "self_attn.compressor.position_bias"},
    {"attn_compressor_norm", "self_attn.compressor.kv_norm"},
    {"indexer.proj", "self_attn.compressor.indexer.scorer.weights_proj"},
    {"indexer.attn_q_b", "self_attn.compressor.indexer.q_b_proj"},
    {"indexer_compressor_kv", "self_attn.compressor.indexer.kv_proj"},
    {"indexer_compressor_gate", "self_attn.compressor.indexer.gate_proj"},
    {"indexer_compressor_ape.weight", "self_attn.compressor.indexer.position_bias"},
    {"indexer_compressor_norm", "self_attn.compressor.indexer.kv_norm"},
    {"ffn_gate_tid2eid.weight", "mlp.gate.tid2eid"},
});

// The tables of the architectures whose names start so. They come before kUsual.
constexpr auto kTables = std::to_array<std::pair<std::string_view, std::span<const Names>>>({
    {"deepseek2", kDeepseekV3},
    {"deepseek4", kDeepseekV4},
    {"deepseek", kDeepseek},
    {"gemma", kGemma},
    {"gpt-oss", kGptOss},
    {"gpt2", kGpt2},
    {"phi3", kPhi3},
    {"qwen35", kQwen35},
    {"", kUsual},
});

std::optional<std::string> Translate(std::string_view architecture, std::string_view name) {
  const std::string_view stem = name.substr(0, name.rfind('.'));
  for (const auto& [start, table] : kTables) {
    if (!architecture.starts_with(start)) continue;
    for (const std::string_view known : {name, stem}) {
      if (const auto entry = std::ranges::find(table, known, &Names::first); entry != table.end())
        return absl::StrCat(entry->second, name.substr(known.size()));
    }
  }
  return std::nullopt;
}

// The tensors that one stands for, by GGUF's names within their layer.
Checkpoint Rearrange(std::string_view architecture, const Json& config, const std::string& name,
                     StoredTensor tensor) {
  if (tensor.type == 0) return {{name, tensor}};
  // These architectures' files are for a rotation of neighbouring pairs.
  const bool is_interleaved =
      architecture == "llama" || architecture == "smollm3" || architecture == "granite";
  if (is_interleaved && (name.starts_with("attn_q.") || name.starts_with("attn_k.")))
    return {{name, Deinterleaved(tensor, config["head_dim"].Integer(2, INT32_MAX))}};
  if (tensor.shape.size() == 3 && !name.ends_with("_exps.weight"))
    return {{name, Flattened(tensor)}};
  if (name == "ffn_gate_inp_shexp.weight" && tensor.shape.size() == 1)
    tensor.shape.insert(tensor.shape.begin(), 1);
  // Some files of Qwen3.5 have two projections in one tensor.
  const auto split = [&](const char* first, const char* second,
                         uint64_t second_rows) -> Checkpoint {
    if (tensor.shape[0] <= second_rows) return {{name, tensor}};
    const uint64_t rows = tensor.shape[0] - second_rows;
    return {{first, RowsOf(tensor, 0, rows)}, {second, RowsOf(tensor, rows, second_rows)}};
  };
  const uint64_t heads = config["linear_num_value_heads"].Integer(0, INT32_MAX, 0);
  if (name == "ssm_beta_alpha.weight") return split("ssm_beta.weight", "ssm_alpha.weight", heads);
  if (name == "attn_qkv_gate.weight")
    return split("attn_qkv.weight", "attn_gate.weight",
                 heads * config["linear_value_head_dim"].Integer(0, INT32_MAX, 0));
  return {{name, tensor}};
}

}  // namespace

Checkpoint RenameGgufTensors(std::string_view architecture, const Json& config,
                             const Checkpoint& tensors) {
  Checkpoint renamed;
  for (const auto& [whole_name, stored] : tensors) {
    const std::vector<std::string> words = absl::StrSplit(whole_name, absl::MaxSplits('.', 2));
    const bool is_in_layer = words.size() == 3 && words[0] == "blk";
    const std::string layer =
        is_in_layer ? absl::StrCat(architecture == "gpt2" ? "h." : "layers.", words[1], ".") : "";
    for (const auto& [name, tensor] : Rearrange(
             architecture, config, is_in_layer ? words[2] : whole_name, UnpackedGguf(stored))) {
      const std::optional<std::string> own = Translate(architecture, name);
      if (!own || !renamed.emplace(layer + *own, tensor).second)
        renamed["gguf." + whole_name] = tensor;
    }
  }
  return Unstacked(renamed);
}

}  // namespace berth
