// Llama's graph, for the families that differ from it only in a few settings.

#ifndef BERTH_COMPILER_FAMILIES_LLAMA_H_
#define BERTH_COMPILER_FAMILIES_LLAMA_H_

#include <functional>
#include <variant>

#include "compiler/families/decoder_parts.h"

namespace berth {

struct LlamaVariant {
  DecoderDefaults defaults;
  RopeReading rope;
  bool qkv_bias = false;
  bool output_bias = false;
  bool ffn_bias = false;
  bool head_norms = false;
  bool may_slide = false;  // `attention` sees to any windows. Else they are refused.
  // Multipliers, which are folded into the weights: of each sublayer's result, and of the hidden
  // states that go to the head.
  float sublayer_scale = 1;
  float head_input_scale = 1;
  // Changes layer i's usual attention.
  std::function<void(uint32_t i, Attention& usual)> attention = [](uint32_t, Attention&) {};
  // Is given layer i's usual network, and returns what the layer has instead.
  std::function<std::variant<FeedForward, Experts>(const DecoderParts& parts, uint32_t i,
                                                   FeedForward usual)>
      feed_forward = [](const DecoderParts&, uint32_t, FeedForward usual) { return usual; };
};

// Llama's own.
LlamaVariant ReadLlamaVariant(const Json& config);

Model DescribeLlamaVariant(const Json& config, const LlamaVariant& variant);

// A network whose gate and up projection are the two halves of the tensor `both`.
FeedForward FusedNetwork(const DecoderParts& parts, const std::string& both,
                         const std::string& down, uint32_t channels);

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_LLAMA_H_
