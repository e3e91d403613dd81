// The softmax of the attention ops.

#if defined(BERTH_KERNELS_CPU_SCORES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BERTH_KERNELS_CPU_SCORES_INL_H_
#undef BERTH_KERNELS_CPU_SCORES_INL_H_
#else
#define BERTH_KERNELS_CPU_SCORES_INL_H_
#endif

#include <cmath>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

// Turns kCount vectors of scores into weights, and adds them to `total` in order. Only the lanes in
// `mask` count.
template <size_t kCount>
HWY_INLINE void WeighVectors(float* scores, Floats highest, float scale, hn::Mask<FloatTag> mask,
                             Floats& total) {
  // Anything lower counts for nothing, and would slow the sums with denormals.
  const Floats lowest = hn::Set(kFloats, -50);
  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.
  Floats x[kCount];
  Floats weights[kCount];
  // NOLINTEND(modernize-avoid-c-arrays)
  HWY_UNROLL(4)
  for (size_t i = 0; i < kCount; ++i) {
    x[i] =
        hn::Mul(hn::Sub(hn::Load(kFloats, scores + i * kLanes), highest), hn::Set(kFloats, scale));
    weights[i] = x[i];
  }
  ExpEach(weights);
  HWY_UNROLL(4)
  for (size_t i = 0; i < kCount; ++i) {
    weights[i] = hn::IfThenElseZero(hn::AndNot(hn::Lt(x[i], lowest), mask), weights[i]);
    hn::Store(weights[i], kFloats, scores + i * kLanes);
    total = hn::Add(total, weights[i]);
  }
}

// Turns the scores from `start` to `end` into weights. It also overwrites the rest of the vectors
// that those lie in, with zeros. `sink` may be null. Returns 1 over the sum of all weights, or a
// NaN if a score is not finite. A score's place in a vector follows from its index alone, so the
// sum does too.
inline float WeighScores(float* scores, size_t start, size_t end, float scale, const float* sink) {
  if (start >= end) return 0;
  const size_t first = start / kLanes * kLanes;
  const size_t last = (end - 1) / kLanes * kLanes;
  const auto all = hn::FirstN(kFloats, kLanes);
  const auto in_last = hn::FirstN(kFloats, end - last);
  const auto in_first =
      hn::AndNot(hn::FirstN(kFloats, start - first), first == last ? in_last : all);
  Floats highest = hn::Set(kFloats, scores[start]);
  // It stays zero while the scores are finite. A score of minus infinity would only weigh nothing.
  Floats total = hn::Zero(kFloats);
  const auto see = [&](Floats next) HWY_ATTR {
    highest = hn::Max(highest, next);
    total = hn::Or(total, hn::Sub(next, next));
  };
  see(hn::IfThenElse(in_first, hn::Load(kFloats, scores + first), highest));
  for (size_t i = first + kLanes; i < last; i += kLanes) see(hn::Load(kFloats, scores + i));
  if (last > first) see(hn::IfThenElse(in_last, hn::Load(kFloats, scores + last), highest));
  highest = hn::MaxOfLanes(kFloats, highest);

  constexpr size_t kAtOnce = kHas32Registers ? 4 : 2;
  WeighVectors<1>(scores + first, highest, scale, in_first, total);
  size_t i = first + kLanes;
  for (; i + kAtOnce * kLanes <= last; i += kAtOnce * kLanes)
    WeighVectors<kAtOnce>(scores + i, highest, scale, all, total);
  for (; i <= last; i += kLanes)
    WeighVectors<1>(scores + i, highest, scale, i == last ? in_last : all, total);
  const float sink_weight = sink != nullptr ? std::exp(*sink - hn::GetLane(highest) * scale) : 0;
  return 1 / (hn::ReduceSum(kFloats, total) + sink_weight);
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BERTH_KERNELS_CPU_SCORES_INL_H_
