// The mixture of experts that DeepSeek V3 and V4 share.

#ifndef BERTH_COMPILER_FAMILIES_DEEPSEEK_H_
#define BERTH_COMPILER_FAMILIES_DEEPSEEK_H_

#include "compiler/families/decoder_parts.h"

namespace berth {

// A router scores each expert by itself. Experts are chosen by their scores plus a bias, and are
// weighed by their scores alone. A shared expert always runs.
struct DeepseekExperts {
  // Reads the settings that both have, which are those before `groups`.
  DeepseekExperts(const Json& config, uint32_t default_chosen, double default_scale);

  // `name` is that of the module. With `by_token`, a table gives each token's experts.
  Value Run(Layers& layers, const DecoderParts& parts, const std::string& name, Value x,
            Value residual, bool by_token = false) const;

  uint32_t count;
  uint32_t chosen;
  uint32_t channels;
  uint32_t shared_channels;
  double scale;
  // Only the experts of the best `chosen_groups` count.
  uint32_t groups = 1;
  uint32_t chosen_groups = 1;
  bool renormalizes = true;
  bool takes_root_of_softplus = false;  // In the place of the sigmoid.
  bool has_shared_bias = false;
  Clamp clamp;
};

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_DEEPSEEK_H_
