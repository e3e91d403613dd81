#include "compiler/tiny_model.h"

#include <map>

#include "absl/strings/str_format.h"
#include "base/testing.h"
#include "compiler/random_checkpoint.h"

namespace berth {

void WriteTinyModel(const std::filesystem::path& folder, uint32_t seed) {
  const std::string config = absl::StrFormat(
      R"({"model_type": "llama", "vocab_size": %d, "max_position_embeddings": %d,
          "hidden_size": 48, "intermediate_size": 70, "num_hidden_layers": 2,
          "num_attention_heads": 6, "num_key_value_heads": 3})",
      kTinyVocabularySize, kTinyContextLength);
  CHECK_OK(WriteRandomCheckpoint(folder, config, seed));
}

std::string TinyConfigWith(std::string_view kind) {
  const std::map<std::string_view, std::string_view> settings = {
      {"windowed", R"("model_type": "gemma3_text", "num_key_value_heads": 3, "head_dim": 8,
          "sliding_window": 70, "layer_types": ["sliding_attention", "full_attention"])"},
      {"latent", R"("model_type": "deepseek_v3", "q_lora_rank": 16, "kv_lora_rank": 24,
          "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8, "first_k_dense_replace": 2)"},
      {"compressed",
       R"("model_type": "deepseek_v4", "head_dim": 16, "q_lora_rank": 16, "o_groups": 2,
          "o_lora_rank": 8, "sliding_window": 8, "compress_ratios": [4, 128], "index_n_heads": 4,
          "index_head_dim": 8, "index_topk": 5, "n_routed_experts": 4, "num_experts_per_tok": 2,
          "moe_intermediate_size": 16, "num_hash_layers": 0, "hc_mult": 2, "hc_sinkhorn_iters": 2)"},
      {"recurrent", R"("model_type": "qwen3_5_text", "num_key_value_heads": 3, "head_dim": 8,
          "layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2,
          "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8)"}};
  return absl::StrFormat(
      R"({"vocab_size": %d, "max_position_embeddings": %d, "hidden_size": 48, "intermediate_size": 70,
          "num_hidden_layers": 2, "num_attention_heads": 6, %s})",
      kTinyVocabularySize, kTinyContextLength, settings.at(kind));
}

std::shared_ptr<const Calbin> TinyCalbin(uint32_t seed, const CompileOptions& options) {
  const std::filesystem::path folder = NewTestFolder();
  WriteTinyModel(folder, seed);
  CHECK_OK(CompileCheckpoint(folder, options, folder / "tiny.calbin"));
  return Must(Calbin::Open(folder / "tiny.calbin"));
}

}  // namespace berth
