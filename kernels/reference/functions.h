// The functions of `elementwise`, on single elements.

#ifndef BERTH_KERNELS_REFERENCE_FUNCTIONS_H_
#define BERTH_KERNELS_REFERENCE_FUNCTIONS_H_

#include <cstdint>

namespace berth::reference {

struct Function {
  // A comparison gives 0 or 1. Operands that the function does not take are ignored.
  double OnReals(double a, double b = 0, double c = 0) const;
  int32_t OnIntegers(int32_t a, int32_t b = 0, int32_t c = 0) const;

  uint32_t id = 0;  // A BERTH_FUNCTION_* value, which must be one for the operands' type.
  float alpha = 0;
  float beta = 0;
};

}  // namespace berth::reference

#endif  // BERTH_KERNELS_REFERENCE_FUNCTIONS_H_
