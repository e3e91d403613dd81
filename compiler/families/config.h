// What each family implements, and the readers that they share. Mistakes are
// recorded in the Json, and make the result meaningless.

#ifndef BERTH_COMPILER_FAMILIES_CONFIG_H_
#define BERTH_COMPILER_FAMILIES_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/json.h"
#include "compiler/families/layers.h"

namespace berth {

Model DescribeBert(const Json& config);
Model DescribeDeepseekV3(const Json& config);
Model DescribeDeepseekV4(const Json& config);
Model DescribeDistilBert(const Json& config);
Model DescribeGemma3(const Json& config);
Model DescribeGemma4(const Json& config);
Model DescribeGpt2(const Json& config);
Model DescribeGptOss(const Json& config);
Model DescribeGranite(const Json& config);
Model DescribeGraniteMoeHybrid(const Json& config);
Model DescribeLlama(const Json& config);
Model DescribeMistral(const Json& config);
Model DescribeMpnet(const Json& config);
Model DescribePhi3(const Json& config);
Model DescribeQwen2(const Json& config);
Model DescribeQwen3(const Json& config);
Model DescribeQwen3Moe(const Json& config);
Model DescribeQwen35(const Json& config);
Model DescribeQwen35Moe(const Json& config);
Model DescribeRoberta(const Json& config);
Model DescribeSmolLm3(const Json& config);

// Limits that keep every product of these within a tensor's dimension.
inline constexpr uint32_t kMaxLayers = 512;
inline constexpr uint32_t kMaxExperts = 1024;
inline constexpr uint32_t kMaxHeads = 1024;
inline constexpr uint32_t kMaxHeadWidth = 4096;
inline constexpr uint32_t kMaxWidth = 1U << 22;

uint32_t ReadCount(const Json& value, uint32_t most, std::optional<uint32_t> fallback = {});
double ReadPositive(const Json& value, std::optional<double> fallback = {});
uint32_t ReadActivation(const Json& value, std::string_view fallback);

// The usual one: 1 over the square root.
double AttentionScale(uint32_t head_width);

// The tensors NAME.weight and NAME.bias.
Affine NormWithBias(const std::string& name, uint32_t width);
Affine Projection(const std::string& name, uint32_t outputs, uint32_t inputs,
                  Slice::Storage storage = Slice::Storage::kMatrix);

// Whether the key is there as null, which some settings tell from its being absent.
bool IsNull(const Json& config, std::string_view key);

// Where a family differs from Llama in how it reads its rotary settings.
struct RopeReading {
  std::optional<Json> dictionary;        // By default `rope_scaling`, or else `rope_parameters`.
  std::string theta_key = "rope_theta";  // At the top level. The dictionary's own comes first.
  double theta = 10'000;
  std::optional<double> share;  // The default partial_rotary_factor. Without one, it must be 1.
  std::optional<double> yarn_magnitude;  // The default attention_factor.
  bool calls_long_rope_yarn = false;
};

// Understands `rope_parameters` and `rope_scaling`, with `rope_type` or `type`.
Rope ReadRope(const Json& config, uint32_t head_width, uint32_t max_positions,
              const RopeReading& reading = {});

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_CONFIG_H_
