// The passes over a whole row of logits, in the host's widest vectors. No logit may be a NaN.

#ifndef BERTH_TEXT_LOGIT_SCANS_H_
#define BERTH_TEXT_LOGIT_SCANS_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>

namespace berth {

inline constexpr size_t kLogitBlock = 512;

float HighestLogit(std::span<const float> logits);

// The index of the first logit from `from` on that is at least `least`, or else the size.
size_t FindLogit(std::span<const float> logits, size_t from, float least);

// For each block of kLogitBlock logits, the sum of exp((logit - highest) * scale), to about 7
// digits. `scale` must be positive and finite, and `highest` finite.
void SumWeights(std::span<const float> logits, float highest, float scale, std::span<float> sums);

// A float's bits grow with its logarithm, and linearly between two powers of two. So a linear
// function of a logit, taken as those bits, is at least its weight, and at most 7% more. The 256
// covers rounding.
inline constexpr float kBitsOfHighestBound = 127 * 0x1p23F + 256;
inline constexpr float kBitsOfLowestBound = 0x1p23F;
inline float BoundFactor(float scale) { return scale * std::numbers::log2e_v<float> * 0x1p23F; }
inline float WeightBound(float logit, float highest, float scale) {
  const float bits = std::fma(logit - highest, BoundFactor(scale), kBitsOfHighestBound);
  return std::bit_cast<float>(static_cast<int32_t>(std::max(bits, kBitsOfLowestBound)));
}

// SumWeights() of those bounds, which is much quicker.
void SumWeightBounds(std::span<const float> logits, float highest, float scale,
                     std::span<float> sums);

}  // namespace berth

#endif  // BERTH_TEXT_LOGIT_SCANS_H_
