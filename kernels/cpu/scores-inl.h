// The softmax of the attention ops.

#if defined(BERTH_KERNELS_CPU_SCORES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BERTH_KERNELS_CPU_SCORES_INL_H_
#undef BERTH_KERNELS_CPU_SCORES_INL_H_
#else
#define BERTH_KERNELS_CPU_SCORES_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/arithmetic.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

// Turns the scores from `start` to `end` into weights. It also overwrites the rest of the vectors
// that those lie in, with zeros. `sink` may be null. Returns 1 over the sum of all weights, or a
// NaN if a score is not finite. A score's place in a vector follows from its index alone, so the
// sum does too.
inline float WeighScores(float* scores, size_t start, size_t end, float scale, const float* sink) {
  if (start >= end) return 0;
  const size_t first = start / kLanes * kLanes;
  // Anything lower counts for nothing, and would slow the sums with denormals.
  const Floats lowest = hn::Set(kFloats, -50);
  std::fill(scores + first, scores + start, scores[start]);
  std::fill(scores + end, scores + RoundUp(end, kLanes), scores[start]);
  Floats highest = hn::Set(kFloats, -std::numeric_limits<float>::infinity());
  // It stays zero while the scores are finite. A score of minus infinity would only weigh nothing.
  Floats total = hn::Zero(kFloats);
  for (size_t i = first; i < end; i += kLanes) {
    const Floats next = hn::Load(kFloats, scores + i);
    highest = hn::Max(highest, next);
    total = hn::Or(total, hn::Sub(next, next));
  }
  highest = hn::MaxOfLanes(kFloats, highest);
  for (size_t i = first; i < end; i += kLanes) {
    const Floats x =
        hn::Mul(hn::Sub(hn::Load(kFloats, scores + i), highest), hn::Set(kFloats, scale));
    Floats weights = hn::IfThenZeroElse(hn::Lt(x, lowest), Exp(x));
    if (end - i < kLanes) weights = hn::IfThenElseZero(hn::FirstN(kFloats, end - i), weights);
    if (i < start) weights = hn::IfThenZeroElse(hn::FirstN(kFloats, start - i), weights);
    hn::Store(weights, kFloats, scores + i);
    total = hn::Add(total, weights);
  }
  const float sink_weight = sink != nullptr ? std::exp(*sink - hn::GetLane(highest) * scale) : 0;
  return 1 / (hn::ReduceSum(kFloats, total) + sink_weight);
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BERTH_KERNELS_CPU_SCORES_INL_H_
