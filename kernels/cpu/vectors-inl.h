// Vector types and small operations that the kernels share. Like every -inl.h
// file here, it is compiled once for each instruction set.

#if defined(BERTH_KERNELS_CPU_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BERTH_KERNELS_CPU_VECTORS_INL_H_
#undef BERTH_KERNELS_CPU_VECTORS_INL_H_
#else
#define BERTH_KERNELS_CPU_VECTORS_INL_H_
#endif

#include <cmath>
#include <cstddef>
#include <iterator>
#include <type_traits>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::ScalableTag<int32_t>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;
inline constexpr FloatTag kFloats;
inline constexpr IntTag kInts;

inline constexpr size_t kLanes = hn::MaxLanes(kFloats);
inline constexpr size_t kPanelRows = 2 * kLanes;
inline constexpr bool kHas32Registers = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3;
inline constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
inline constexpr bool kHasHalfConversion =
    HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX2 : HWY_TARGET < HWY_EMU128;

// The first `count` lanes, or all of them if there are more. The rest load as zeros.
HWY_INLINE Floats LoadUpTo(const float* from, size_t count) {
  return count >= kLanes ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, count);
}

HWY_INLINE void StoreUpTo(Floats values, float* to, size_t count) {
  if (count >= kLanes) {
    hn::StoreU(values, kFloats, to);
  } else {
    hn::StoreN(values, kFloats, to, count);
  }
}

HWY_INLINE Floats Widen(hn::Vec<hn::Rebind<hwy::float16_t, FloatTag>> halves) {
  const Floats values = hn::PromoteTo(kFloats, halves);
  if constexpr (kHasHalfConversion) return values;
  // Highway's emulation makes an infinity or a NaN into a number of 65536 or more.
  return hn::IfThenElse(hn::Ge(hn::Abs(values), hn::Set(kFloats, 65536)), hn::NaN(kFloats), values);
}

HWY_INLINE Floats LoadWidened(const float* from) { return hn::LoadU(kFloats, from); }

HWY_INLINE Floats LoadWidened(const hwy::float16_t* from) {
  return Widen(hn::LoadU(hn::Rebind<hwy::float16_t, FloatTag>(), from));
}

HWY_INLINE Floats LoadWidened(const int8_t* from) {
  return hn::ConvertTo(kFloats,
                       hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, IntTag>(), from)));
}

// Keeps the compiler from moving the steps that make a vector. It would gather a long chain of
// additions into a tree, which spills, and pull apart chains that were interleaved.
template <typename Vector>
HWY_INLINE void Pin([[maybe_unused]] Vector& vector) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm("" : "+v"(vector.raw));
#endif
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.

// e^x to about 2 units in the last place, for x from -87 to 87. Each step waits for the one before,
// so the vectors take them in turn.
template <size_t kCount>
HWY_INLINE void ExpEach(Floats (&x)[kCount]) {
  const auto constant = [](float value) HWY_ATTR { return hn::Set(kFloats, value); };
  constexpr float kTerms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  constexpr size_t kSteps = std::size(kTerms) * kCount;
  Floats shifted[kCount];
  Floats series[kCount];
  HWY_UNROLL(4)
  for (size_t i = 0; i < kCount; ++i) {
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
    shifted[i] = hn::MulAdd(x[i], constant(1.44269504F), constant(0x1.8p23F));
    const Floats power = hn::Sub(shifted[i], constant(0x1.8p23F));
    // x - power * ln(2), with ln(2) in two parts so that the first product is exact.
    x[i] = hn::NegMulAdd(power, constant(0.693359375F), x[i]);
    x[i] = hn::NegMulAdd(power, constant(-2.12194440e-4F), x[i]);
    series[i] = constant(1.0F / 720);
  }
  HWY_UNROLL(24)
  for (size_t i = 0; i < kSteps; ++i) {
    Floats& own = series[i % kCount];
    own = hn::MulAdd(own, x[i % kCount], constant(kTerms[i / kCount]));
    if constexpr (kCount > 1) Pin(own);
  }
  HWY_UNROLL(4)
  for (size_t i = 0; i < kCount; ++i) {
    const Ints exponent =
        hn::ShiftLeft<23>(hn::Add(hn::BitCast(kInts, shifted[i]), hn::Set(kInts, 127)));
    x[i] = hn::Mul(series[i], hn::BitCast(kFloats, exponent));
  }
}

HWY_INLINE Floats Exp(Floats x) {
  Floats one[] = {x};
  ExpEach(one);
  return one[0];
}

// NOLINTEND(modernize-avoid-c-arrays)

// RMS norm, of the row less its mean if `centre` is set. `bias` may be null.
inline void Normalize(const float* x, size_t length, const float* weight, const float* bias,
                      float epsilon, bool centre, float* out) {
  Floats mean = hn::Zero(kFloats);
  if (centre) {
    for (size_t i = 0; i < length; i += kLanes) mean = hn::Add(mean, LoadUpTo(x + i, length - i));
    mean = hn::Set(kFloats, hn::ReduceSum(kFloats, mean) / static_cast<float>(length));
  }
  Floats squares = hn::Zero(kFloats);
  for (size_t i = 0; i < length; i += kLanes) {
    Floats centred = hn::Sub(LoadUpTo(x + i, length - i), mean);
    if (length - i < kLanes) centred = hn::IfThenElseZero(hn::FirstN(kFloats, length - i), centred);
    squares = hn::MulAdd(centred, centred, squares);
  }
  const float variance = hn::ReduceSum(kFloats, squares) / static_cast<float>(length);
  // A sum of squares that has overflowed would make the whole row zeros.
  const Floats factor =
      hn::Set(kFloats, std::isfinite(variance) ? 1 / std::sqrt(variance + epsilon) : NAN);
  for (size_t i = 0; i < length; i += kLanes) {
    const size_t left = length - i;
    Floats result =
        hn::Mul(hn::Mul(hn::Sub(LoadUpTo(x + i, left), mean), factor), LoadUpTo(weight + i, left));
    if (bias != nullptr) result = hn::Add(result, LoadUpTo(bias + i, left));
    StoreUpTo(result, out + i, left);
  }
}

// Calls `function` with `count`, from 1 to kMost, as a compile-time constant.
template <size_t kMost, typename Function>
HWY_INLINE void WithConstant(size_t count, const Function& function) {
  if constexpr (kMost > 1) {
    if (count < kMost) return WithConstant<kMost - 1>(count, function);
  }
  function(std::integral_constant<size_t, kMost>());
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BERTH_KERNELS_CPU_VECTORS_INL_H_
