// Rounds a row of activations to integers, with a scale for each group of 32.

#if defined(BERTH_KERNELS_CPU_ROUNDING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BERTH_KERNELS_CPU_ROUNDING_INL_H_
#undef BERTH_KERNELS_CPU_ROUNDING_INL_H_
#else
#define BERTH_KERNELS_CPU_ROUNDING_INL_H_
#endif

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

inline constexpr size_t kGroup = 32;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.

// Lane i of the result combines all the lanes of vector i. That takes far fewer shuffles than
// reducing each vector alone.
template <size_t kCount = kLanes, typename Combine>
HWY_INLINE Ints ReduceEach(const Ints* vectors, const Combine& combine) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const Ints low = ReduceEach<kCount / 2>(vectors, combine);
    const Ints high = ReduceEach<kCount / 2>(vectors + kCount / 2, combine);
    return combine(hn::ConcatEven(kInts, high, low), hn::ConcatOdd(kInts, high, low));
  }
}

// Up to kLanes consecutive groups of a row, one in each lane.
class Groups {
 public:
  // `values` has `count` whole groups. A group's step takes its largest value to `top`.
  HWY_INLINE Groups(const float* values, size_t count, float top) : values_(values), count_(count) {
    // As integers, magnitudes keep their order and NaNs come last. A float maximum would drop
    // those.
    Ints magnitudes[kLanes];
    HWY_UNROLL(16)
    for (size_t group = 0; group < kLanes; ++group) {
      magnitudes[group] = hn::Zero(kInts);
      HWY_UNROLL(8)
      for (size_t i = 0; i < kGroup; i += kLanes) {
        if (group < count)
          magnitudes[group] =
              hn::Max(magnitudes[group], hn::BitCast(kInts, hn::Abs(Load(group, i))));
      }
    }
    const Ints largest =
        ReduceEach(magnitudes, [](Ints a, Ints b) HWY_ATTR { return hn::Max(a, b); });
    const Floats steps = hn::And(hn::Div(hn::BitCast(kFloats, largest), hn::Set(kFloats, top)),
                                 hn::BitCast(kFloats, hn::Set(kInts, ~3)));
    hn::StoreU(steps, kFloats, steps_.data());
    hn::StoreU(hn::IfThenElseZero(hn::Gt(steps, hn::Set(kFloats, 1e-30F)),
                                  hn::Div(hn::Set(kFloats, 1), steps)),
               kFloats, inverses_.data());
  }

  size_t count() const { return count_; }

  // Its last two bits are clear. If a value is not finite, neither is the step, which then carries
  // that into every product.
  float step(size_t group) const { return steps_[group]; }

  // The vector at element `first` of a group, in steps.
  HWY_INLINE Ints Rounded(size_t group, size_t first) const {
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
    const Floats shift = hn::Set(kFloats, 0x1.8p23F);
    const Floats steps = hn::Mul(Load(group, first), hn::Set(kFloats, inverses_[group]));
    return hn::Sub(hn::BitCast(kInts, hn::Add(steps, shift)), hn::BitCast(kInts, shift));
  }

  // Rounds kLength elements of each group, from `first` on, into the same elements of
  // `bytes_of(group)`. Returns each group's sum of them.
  template <size_t kLength, typename Destination>
  HWY_INLINE std::array<int32_t, kLanes> RoundToBytes(size_t first, Destination bytes_of) const {
    const hn::Rebind<uint8_t, IntTag> narrow;
    Ints totals[kLanes];
    HWY_UNROLL(16)
    for (Ints& total : totals) total = hn::Zero(kInts);
    for (size_t group = 0; group < count_; ++group) {
      auto* bytes = reinterpret_cast<uint8_t*>(bytes_of(group)) + first;
      Ints total = hn::Zero(kInts);
      HWY_UNROLL(8)
      for (size_t i = 0; i < kLength; i += kLanes) {
        const Ints rounded = Rounded(group, first + i);
        hn::StoreU(hn::TruncateTo(narrow, hn::BitCast(hn::RebindToUnsigned<IntTag>(), rounded)),
                   narrow, bytes + i);
        total = hn::Add(total, rounded);
      }
      totals[group] = total;
    }
    const Ints sums = ReduceEach(totals, [](Ints a, Ints b) HWY_ATTR { return hn::Add(a, b); });
    std::array<int32_t, kLanes> result;
    hn::StoreU(sums, kInts, result.data());
    return result;
  }

 private:
  HWY_INLINE Floats Load(size_t group, size_t first) const {
    return hn::LoadU(kFloats, values_ + group * kGroup + first);
  }

  const float* values_;
  size_t count_;
  std::array<float, kLanes> steps_;
  std::array<float, kLanes> inverses_;
};

// NOLINTEND(modernize-avoid-c-arrays)

// Calls `round(groups, index of the first)` until the row is done. The row is filled up with zeros
// to a whole number of blocks.
template <typename Function>
HWY_INLINE void ForEachGroups(const float* x, size_t length, size_t block, float top,
                              const Function& round) {
  const size_t total = RoundUp(length, block) / kGroup;
  std::array<float, kLanes * kGroup> padded;
  for (size_t first = 0; first < total; first += kLanes) {
    const size_t count = std::min(kLanes, total - first);
    const float* values = x + std::min(first * kGroup, length);
    if ((first + count) * kGroup > length) {
      std::fill(std::copy(values, x + length, padded.begin()), padded.end(), 0);
      values = padded.data();
    }
    round(Groups(values, count, top), first);
  }
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BERTH_KERNELS_CPU_ROUNDING_INL_H_
