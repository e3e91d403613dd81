// The settings and layers that most decoders share, under the names that transformers gives them.

#ifndef BERTH_COMPILER_FAMILIES_DECODER_PARTS_H_
#define BERTH_COMPILER_FAMILIES_DECODER_PARTS_H_

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "compiler/families/config.h"
#include "compiler/families/layers.h"

namespace berth {

// What a family's config means when it leaves a setting out. Those without a value must be there,
// or follow from others.
struct DecoderDefaults {
  uint32_t max_positions = 0;
  std::optional<uint32_t> vocabulary_size;
  std::optional<uint32_t> heads;
  std::optional<uint32_t> kv_heads;
  std::optional<uint32_t> head_width;
  double epsilon = 1e-6;
  bool ties_head = false;
  std::string activation_key = "hidden_act";
  std::string activation = "silu";
  float gain_offset = 0;  // What is added to the stored gain of each norm.
};

// Mistakes are recorded in the Json, and leave values that are harmless.
struct DecoderParts {
  DecoderParts(const Json& config, const DecoderDefaults& defaults);

  // All but `hidden_states`.
  Model NewModel() const;

  // These take a module's name, such as "layers.0.self_attn".
  Slice Gain(const std::string& name, uint32_t length) const;
  Value Norm(Layers& layers, const std::string& name, Value x, float scale = 1) const;
  Attention AttentionOf(const std::string& name, bool has_qkv_bias, bool has_output_bias) const;
  FeedForward NetworkOf(const std::string& name, uint32_t channels, bool has_bias = false) const;
  // Without their router.
  Experts ExpertsOf(const std::string& name, uint32_t count, uint32_t channels) const;

  uint32_t vocabulary_size;
  uint32_t max_positions;
  uint32_t width;
  uint32_t depth;
  uint32_t heads;
  uint32_t kv_heads;
  uint32_t head_width;
  double epsilon;
  uint32_t activation;
  bool ties_head;
  float gain_offset;
};

// "layers.3."
std::string LayerName(uint32_t index);
// The tensor NAME.weight, and perhaps NAME.bias.
Affine LinearOf(const std::string& name, uint32_t outputs, uint32_t inputs, bool has_bias = false);
// Gives the attention the norms `q_norm` and `k_norm`.
void AddHeadNorms(const DecoderParts& parts, const std::string& name, Attention& attention);

// For each layer, the index of its type among `known`. `usual` gives that if the list is absent.
std::vector<size_t> ReadLayerTypes(const Json& list, uint32_t depth,
                                   const std::vector<std::string_view>& known,
                                   const std::function<size_t(uint32_t layer)>& usual);
// For each layer, its window or 0, from `layer_types` and `sliding_window`.
std::vector<uint32_t> ReadWindows(const Json& config, uint32_t depth, uint32_t default_window,
                                  const std::function<bool(uint32_t layer)>& usually_slides);

// The `count` highest of each row's scores, and the softmax of those.
Route ChooseExperts(Layers& layers, Value scores, uint32_t count);
// For each choice, that element of its row of `values`.
Value AtChoices(Layers& layers, Value values, Value choices);

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_DECODER_PARTS_H_
