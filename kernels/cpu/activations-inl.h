// The activations of the matmuls.

#if defined(BERTH_KERNELS_CPU_ACTIVATIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BERTH_KERNELS_CPU_ACTIVATIONS_INL_H_
#undef BERTH_KERNELS_CPU_ACTIVATIONS_INL_H_
#else
#define BERTH_KERNELS_CPU_ACTIVATIONS_INL_H_
#endif

#include "abi/berth_driver.h"
#include "hwy/highway.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

// x / (1 + e^-z).
HWY_INLINE Floats TimesSigmoid(Floats x, Floats z) {
  const Floats limit = hn::Set(kFloats, 60);
  return hn::Div(x,
                 hn::Add(hn::Set(kFloats, 1), Exp(hn::Clamp(hn::Neg(z), hn::Neg(limit), limit))));
}

// Through formula 7.1.26 of Abramowitz and Stegun, which gives erfc to 1.5e-7.
HWY_INLINE Floats GeluErf(Floats x) {
  const Floats one = hn::Set(kFloats, 1);
  const Floats z = hn::Min(hn::Mul(hn::Abs(x), hn::Set(kFloats, 0.70710678F)), hn::Set(kFloats, 7));
  const Floats t = hn::Div(one, hn::MulAdd(z, hn::Set(kFloats, 0.3275911F), one));
  Floats series = hn::Set(kFloats, 1.061405429F);
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F}) {
    series = hn::MulAdd(series, t, hn::Set(kFloats, term));
  }
  const Floats tail = hn::Mul(hn::Mul(series, Exp(hn::Neg(hn::Mul(z, z)))), hn::Set(kFloats, 0.5F));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(one, tail)));
}

HWY_INLINE Floats Activate(uint32_t activation, Floats x) {
  switch (activation) {
    case BERTH_ACTIVATION_SILU:
      return TimesSigmoid(x, x);
    case BERTH_ACTIVATION_GELU_TANH:
      // (1 + tanh(u)) / 2 is sigmoid(2u).
      return TimesSigmoid(x, hn::Mul(x, hn::MulAdd(hn::Mul(x, x), hn::Set(kFloats, 0.0713548163F),
                                                   hn::Set(kFloats, 1.59576912F))));
    case BERTH_ACTIVATION_GELU_ERF:
      return GeluErf(x);
    case BERTH_ACTIVATION_RELU:
      // x - x is 0, unless x is infinite.
      return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), hn::Sub(x, x), x);
    default:
      return x;
  }
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BERTH_KERNELS_CPU_ACTIVATIONS_INL_H_
