// The passes over a whole row of logits, in the host's widest vectors. No logit may be a NaN.

#ifndef BERTH_TEXT_LOGIT_SCANS_H_
#define BERTH_TEXT_LOGIT_SCANS_H_

#include <cstddef>
#include <span>

namespace berth {

inline constexpr size_t kLogitBlock = 512;

float HighestLogit(std::span<const float> logits);

// The index of the first logit from `from` on that is at least `least`, or else the size.
size_t FindLogit(std::span<const float> logits, size_t from, float least);

// For each block of kLogitBlock logits, the sum of exp((logit - highest) * scale), to about 7
// digits. `scale` must be positive and finite, and `highest` finite.
void SumWeights(std::span<const float> logits, float highest, float scale, std::span<float> sums);

}  // namespace berth

#endif  // BERTH_TEXT_LOGIT_SCANS_H_
