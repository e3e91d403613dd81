// Llama's graph, for the families that differ from it only in a few settings.

#ifndef BERTH_COMPILER_FAMILIES_LLAMA_H_
#define BERTH_COMPILER_FAMILIES_LLAMA_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "base/json.h"
#include "compiler/families/layers.h"

namespace berth {

struct LlamaVariant {
  bool qkv_bias = false;
  bool output_bias = false;
  bool ffn_bias = false;
  bool head_norms = false;
  uint32_t default_max_positions = 0;
  std::optional<uint32_t> default_head_width;
  std::optional<double> attention_scale;
  // Multipliers, which are folded into the weights: of each sublayer's result, and of the hidden
  // states that go to the head.
  float sublayer_scale = 1;
  float head_input_scale = 1;
  // Is given layer i's usual network, and returns what the layer has instead.
  std::function<std::variant<FeedForward, Experts>(uint32_t i, FeedForward usual)> feed_forward =
      [](uint32_t /*i*/, FeedForward usual) { return usual; };
};

// Llama's own.
LlamaVariant ReadLlamaVariant(const Json& config);

Model DescribeLlamaVariant(const Json& config, const LlamaVariant& variant);

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_LLAMA_H_
