// Qwen2 and Qwen3, which differ from Llama in biases, norms, defaults and experts.

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "compiler/families/config.h"
#include "compiler/families/llama.h"

namespace berth {
namespace {

LlamaVariant ReadQwen3Variant(const Json& config) {
  const bool attention_bias = config["attention_bias"].Bool(false);
  return {.qkv_bias = attention_bias,
          .output_bias = attention_bias,
          .head_norms = true,
          .default_max_positions = 32768};
}

}  // namespace

Model DescribeQwen2(const Json& config) {
  return DescribeLlamaVariant(config, {.qkv_bias = true, .default_max_positions = 32768});
}

Model DescribeQwen3(const Json& config) {
  LlamaVariant variant = ReadQwen3Variant(config);
  variant.default_head_width = 128;
  return DescribeLlamaVariant(config, variant);
}

Model DescribeQwen3Moe(const Json& config) {
  const uint32_t step = ReadCount(config["decoder_sparse_step"], kMaxLayers, 1);
  std::set<size_t> dense;
  for (const Json& index : config["mlp_only_layers"].Elements())
    dense.insert(index.Integer(0, kMaxLayers));
  const uint32_t count =
      ReadCount(config[config["num_experts"].present() ? "num_experts" : "num_local_experts"],
                kMaxExperts, 128);
  const uint32_t channels = ReadCount(config["moe_intermediate_size"], kMaxWidth, 768);
  const uint32_t chosen = ReadCount(config["num_experts_per_tok"], count, std::min(count, 8U));
  const bool renormalizes = config["norm_topk_prob"].Bool(false);

  LlamaVariant variant = ReadQwen3Variant(config);
  variant.feed_forward = [=](uint32_t i, FeedForward usual) -> std::variant<FeedForward, Experts> {
    if ((i + 1) % step != 0 || dense.contains(i)) return usual;
    const std::string name = absl::StrCat("layers.", i, ".mlp.");
    const uint32_t width = usual.up.weight.columns;
    Experts experts = {.router = Slice::Matrix(name + "gate.weight", count, width),
                       .chosen = chosen,
                       .renormalizes = renormalizes,
                       .activation = usual.activation};
    for (uint32_t index = 0; index < count; ++index) {
      const std::string expert = absl::StrCat(name, "experts.", index, ".");
      experts.gates.push_back(Slice::Matrix(expert + "gate_proj.weight", channels, width));
      experts.ups.push_back(Slice::Matrix(expert + "up_proj.weight", channels, width));
      experts.downs.push_back(Slice::Matrix(expert + "down_proj.weight", width, channels));
    }
    return experts;
  };
  return DescribeLlamaVariant(config, variant);
}

}  // namespace berth
