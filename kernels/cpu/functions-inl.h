// The functions of `elementwise` that have vector code. They take infinities and NaNs as the
// reference kernels do.

#if defined(BERTH_KERNELS_CPU_FUNCTIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BERTH_KERNELS_CPU_FUNCTIONS_INL_H_
#undef BERTH_KERNELS_CPU_FUNCTIONS_INL_H_
#else
#define BERTH_KERNELS_CPU_FUNCTIONS_INL_H_
#endif

#include <initializer_list>

#include "abi/berth_driver.h"
#include "hwy/highway.h"
#include "kernels/cpu/activations-inl.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

HWY_INLINE Floats All(float value) { return hn::Set(kFloats, value); }

HWY_INLINE Floats Minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Floats Maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
// The bounds are not NaNs.
HWY_INLINE Floats Clip(Floats x, Floats least, Floats most) {
  x = hn::IfThenElse(hn::Lt(x, least), least, x);
  return hn::IfThenElse(hn::Gt(x, most), most, x);
}

// The highest power's term comes first.
HWY_INLINE Floats Polynomial(Floats x, float first, std::initializer_list<float> others) {
  Floats sum = All(first);
  for (const float term : others) sum = hn::MulAdd(sum, x, All(term));
  return sum;
}

// Exp() for any x. Squaring overflows and underflows where it should.
HWY_INLINE Floats WideExp(Floats x) {
  const Floats root = Exp(Clip(hn::Mul(x, All(0.5F)), All(-80), All(80)));
  return hn::Mul(root, root);
}

// x / (1 + e^-z).
HWY_INLINE Floats OverSigmoid(Floats x, Floats z) {
  return hn::Div(x, hn::Add(All(1), WideExp(hn::Neg(z))));
}

// erfc(|x|) to 1.5e-7, by formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE Floats ErfTail(Floats x) {
  const Floats t = hn::Div(All(1), hn::MulAdd(hn::Abs(x), All(0.3275911F), All(1)));
  const Floats series =
      Polynomial(t, 1.061405429F, {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0});
  return hn::Mul(series, Exp(hn::Neg(hn::Min(hn::Mul(x, x), All(60)))));
}

// For an odd function: its Taylor series over x near 0, where `far` has lost its digits.
HWY_INLINE Floats Odd(Floats x, Floats near, Floats far) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), All(0.25F)), hn::Mul(x, near), hn::CopySign(far, x));
}

// The bits of the i32 1 or 0.
HWY_INLINE Floats TruthOf(hn::Mask<FloatTag> holds) {
  return hn::IfThenElseZero(holds, hn::BitCast(kFloats, hn::Set(kInts, 1)));
}

template <uint32_t kId>
HWY_INLINE Floats Apply(Floats a, Floats b, Floats alpha, Floats beta) {
  const Floats zero = hn::Zero(kFloats);
  const Floats one = All(1);
  const Floats square = hn::Mul(a, a);
  switch (kId) {
    case BERTH_FUNCTION_ABS:
      return hn::Abs(a);
    case BERTH_FUNCTION_SQRT:
      return hn::Sqrt(a);
    case BERTH_FUNCTION_EXP:
      return WideExp(a);
    case BERTH_FUNCTION_TANH:
      return Odd(a, Polynomial(square, 62.0F / 2835, {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1}),
                 hn::Sub(one, OverSigmoid(All(2), hn::Mul(hn::Abs(a), All(-2)))));
    case BERTH_FUNCTION_ERF:
      return Odd(a, Polynomial(square, -0.0268661706F, {0.112837917F, -0.376126389F, 1.12837917F}),
                 hn::Sub(one, ErfTail(a)));
    case BERTH_FUNCTION_SIGMOID:
      return OverSigmoid(one, a);
    case BERTH_FUNCTION_RELU:
      return hn::IfThenZeroElse(hn::Lt(a, zero), a);
    case BERTH_FUNCTION_LEAKY_RELU:
      return hn::IfThenElse(hn::Lt(a, zero), hn::Mul(alpha, a), a);
    case BERTH_FUNCTION_CLIP:
      return Clip(a, alpha, beta);
    case BERTH_FUNCTION_HARD_SIGMOID:
      return Clip(hn::MulAdd(alpha, a, beta), zero, one);
    case BERTH_FUNCTION_HARD_SWISH:
      return hn::Mul(a, hn::Mul(Clip(hn::Add(a, All(3)), zero, All(6)), All(1.0F / 6)));
    case BERTH_FUNCTION_SILU:
      return OverSigmoid(a, a);
    case BERTH_FUNCTION_GELU_TANH:
      return OverSigmoid(a, hn::Mul(a, hn::MulAdd(square, All(0.0713548163F), All(1.59576912F))));
    case BERTH_FUNCTION_GELU_ERF:
      // Below this, GeluErf()'s tail stops shrinking, and a huge `a` would make it count.
      return hn::IfThenElse(hn::Lt(a, All(-10)), hn::Mul(a, zero), GeluErf(a));
    case BERTH_FUNCTION_QUANTIZE:
      return hn::Mul(alpha, Clip(hn::Round(hn::Div(a, alpha)), beta, hn::Add(beta, All(255))));
    case BERTH_FUNCTION_ADD:
      return hn::Add(a, b);
    case BERTH_FUNCTION_SUBTRACT:
      return hn::Sub(a, b);
    case BERTH_FUNCTION_MULTIPLY:
      return hn::Mul(a, b);
    case BERTH_FUNCTION_DIVIDE:
      return hn::Div(a, b);
    case BERTH_FUNCTION_MINIMUM:
      return Minimum(a, b);
    case BERTH_FUNCTION_MAXIMUM:
      return Maximum(a, b);
    case BERTH_FUNCTION_EQUAL:
      return TruthOf(hn::Eq(a, b));
    case BERTH_FUNCTION_LESS:
      return TruthOf(hn::Lt(a, b));
    case BERTH_FUNCTION_LESS_EQUAL:
      return TruthOf(hn::Le(a, b));
    case BERTH_FUNCTION_BIT_AND:
      return hn::And(a, b);
    case BERTH_FUNCTION_BIT_OR:
      return hn::Or(a, b);
    case BERTH_FUNCTION_BIT_XOR:
      return hn::Xor(a, b);
    default:
      HWY_ABORT("function %u has no vector code", kId);
  }
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BERTH_KERNELS_CPU_FUNCTIONS_INL_H_
