// Phi-3 and Phi-4: Llama with fused projections, partial or long RoPE, and perhaps a window.

#include "compiler/families/llama.h"

namespace berth {

Model DescribePhi3(const Json& config) {
  const auto window = static_cast<uint32_t>(config["sliding_window"].Integer(1, INT32_MAX, 0));
  LlamaVariant variant = {.defaults = {.max_positions = 4096, .epsilon = 1e-5},
                          .rope = {.share = 1, .calls_long_rope_yarn = true}};
  variant.attention = [window](uint32_t i, Attention& attention) {
    const uint32_t queries = attention.query.weight.rows;
    const uint32_t keys = queries / attention.heads * attention.kv_heads;
    const Affine all = LinearOf(LayerName(i) + "self_attn.qkv_proj", queries + 2 * keys,
                                attention.query.weight.columns);
    attention.query = all.Rows(0, queries);
    attention.key = all.Rows(queries, keys);
    attention.value = all.Rows(queries + keys, keys);
    attention.window = window;
  };
  variant.feed_forward = [](const DecoderParts& parts, uint32_t i, const FeedForward& usual) {
    return FusedNetwork(parts, LayerName(i) + "mlp.gate_up_proj", LayerName(i) + "mlp.down_proj",
                        usual.up.weight.rows);
  };
  return DescribeLlamaVariant(config, variant);
}

}  // namespace berth
