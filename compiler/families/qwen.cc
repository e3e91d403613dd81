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
  return {.defaults = {.max_positions = 32768},
          .qkv_bias = attention_bias,
          .output_bias = attention_bias,
          .head_norms = true};
}

}  // namespace

Model DescribeQwen2(const Json& config) {
  return DescribeLlamaVariant(config, {.defaults = {.max_positions = 32768}, .qkv_bias = true});
}

Model DescribeQwen3(const Json& config) {
  LlamaVariant variant = ReadQwen3Variant(config);
  variant.defaults.head_width = 128;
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
  variant.feed_forward = [=](const DecoderParts& parts, uint32_t i,
                             FeedForward usual) -> std::variant<FeedForward, Experts> {
    if ((i + 1) % step != 0 || dense.contains(i)) return usual;
    Experts experts = parts.ExpertsOf(LayerName(i) + "mlp.experts", count, channels);
    experts.router = Slice::Matrix(LayerName(i) + "mlp.gate.weight", count, parts.width);
    experts.chosen = chosen;
    experts.renormalizes = renormalizes;
    return experts;
  };
  return DescribeLlamaVariant(config, variant);
}

}  // namespace berth
