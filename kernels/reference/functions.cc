#include "kernels/reference/functions.h"

#include <cmath>

#include "abi/berth_driver.h"
#include "absl/log/log.h"
#include "kernels/reference/arithmetic.h"

namespace berth::reference {
namespace {

double Minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }
double Maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double Clip(double x, double least, double most) { return Minimum(Maximum(x, least), most); }
int32_t Wrap(int64_t value) { return static_cast<int32_t>(value); }

}  // namespace

double Function::OnReals(double a, double b, double c) const {
  switch (id) {
    case BERTH_FUNCTION_IDENTITY:
      return a;
    case BERTH_FUNCTION_ABS:
      return std::abs(a);
    case BERTH_FUNCTION_SIGN:
      return a > 0 ? 1 : a < 0 ? -1 : a;
    case BERTH_FUNCTION_ROUND:
      return std::nearbyint(a);
    case BERTH_FUNCTION_SIGMOID:
      return 1 / (1 + std::exp(-a));
    case BERTH_FUNCTION_SOFTPLUS:
      return Maximum(a, 0) + std::log1p(std::exp(-std::abs(a)));
    case BERTH_FUNCTION_RELU:
      return Maximum(a, 0);
    case BERTH_FUNCTION_LEAKY_RELU:
      return a < 0 ? alpha * a : a;
    case BERTH_FUNCTION_ELU:
      return a < 0 ? alpha * std::expm1(a) : a;
    case BERTH_FUNCTION_CLIP:
      return Clip(a, alpha, beta);
    case BERTH_FUNCTION_HARD_SIGMOID:
      return Clip(alpha * a + beta, 0, 1);
    case BERTH_FUNCTION_HARD_SWISH:
      return a * Clip(a / 6 + 0.5, 0, 1);
    case BERTH_FUNCTION_SILU:
      return Activate(BERTH_ACTIVATION_SILU, a);
    case BERTH_FUNCTION_GELU_TANH:
      return Activate(BERTH_ACTIVATION_GELU_TANH, a);
    case BERTH_FUNCTION_GELU_ERF:
      return Activate(BERTH_ACTIVATION_GELU_ERF, a);
    case BERTH_FUNCTION_QUANTIZE:
      return alpha * Clip(std::nearbyint(static_cast<float>(a) / alpha), beta, beta + 255);
    case BERTH_FUNCTION_ADD:
      return a + b;
    case BERTH_FUNCTION_SUBTRACT:
      return a - b;
    case BERTH_FUNCTION_MULTIPLY:
      return a * b;
    case BERTH_FUNCTION_DIVIDE:
      return a / b;
    case BERTH_FUNCTION_REMAINDER:
      return std::fmod(a, b);
    case BERTH_FUNCTION_MINIMUM:
      return Minimum(a, b);
    case BERTH_FUNCTION_MAXIMUM:
      return Maximum(a, b);
    case BERTH_FUNCTION_POWER:
      return std::pow(a, b);
    case BERTH_FUNCTION_EQUAL:
      return a == b ? 1 : 0;
    case BERTH_FUNCTION_LESS:
      return a < b ? 1 : 0;
    case BERTH_FUNCTION_LESS_EQUAL:
      return a <= b ? 1 : 0;
    case BERTH_FUNCTION_SELECT:
      return a != 0 ? b : c;
    case BERTH_FUNCTION_FLOOR:
      return std::floor(a);
    case BERTH_FUNCTION_CEIL:
      return std::ceil(a);
    case BERTH_FUNCTION_SQRT:
      return std::sqrt(a);
    case BERTH_FUNCTION_EXP:
      return std::exp(a);
    case BERTH_FUNCTION_LOG:
      return std::log(a);
    case BERTH_FUNCTION_SIN:
      return std::sin(a);
    case BERTH_FUNCTION_COS:
      return std::cos(a);
    case BERTH_FUNCTION_TAN:
      return std::tan(a);
    case BERTH_FUNCTION_ASIN:
      return std::asin(a);
    case BERTH_FUNCTION_ACOS:
      return std::acos(a);
    case BERTH_FUNCTION_ATAN:
      return std::atan(a);
    case BERTH_FUNCTION_SINH:
      return std::sinh(a);
    case BERTH_FUNCTION_COSH:
      return std::cosh(a);
    case BERTH_FUNCTION_TANH:
      return std::tanh(a);
    case BERTH_FUNCTION_ASINH:
      return std::asinh(a);
    case BERTH_FUNCTION_ACOSH:
      return std::acosh(a);
    case BERTH_FUNCTION_ATANH:
      return std::atanh(a);
    case BERTH_FUNCTION_ERF:
      return std::erf(a);
    default:
      LOG(FATAL) << "function " << id << " takes no reals";
  }
}

int32_t Function::OnIntegers(int32_t a, int32_t b, int32_t c) const {
  const bool can_shift = b >= 0 && b < 32;
  const auto bits = static_cast<uint32_t>(a);
  switch (id) {
    case BERTH_FUNCTION_MULTIPLY:
      return Wrap(int64_t{a} * b);
    case BERTH_FUNCTION_DIVIDE:
      return b != 0 ? Wrap(int64_t{a} / b) : 0;
    case BERTH_FUNCTION_REMAINDER:
      return b != 0 ? Wrap(int64_t{a} % b) : 0;
    case BERTH_FUNCTION_BIT_AND:
      return a & b;
    case BERTH_FUNCTION_BIT_OR:
      return a | b;
    case BERTH_FUNCTION_BIT_XOR:
      return a ^ b;
    case BERTH_FUNCTION_SHIFT_LEFT:
      return can_shift ? Wrap(bits << b) : 0;
    case BERTH_FUNCTION_SHIFT_RIGHT:
      return can_shift ? Wrap(bits >> b) : 0;
    default:
      // A double holds the result of any other exactly.
      return Wrap(static_cast<int64_t>(OnReals(a, b, c)));
  }
}

}  // namespace berth::reference
