// The loops of the general ops that gain from the host's best vectors, other than products. An
// element's result never depends on where in an array it is.

#ifndef BERTH_KERNELS_CPU_VECTOR_LOOPS_H_
#define BERTH_KERNELS_CPU_VECTOR_LOOPS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "abi/berth_driver.h"

namespace berth::cpu {

// `count` results of one function. `b` is read only if it takes two operands. `out` may be `a`.
using MapLoop = void (*)(const float* a, const float* b, float alpha, float beta, size_t count,
                         float* out);

struct VectorLoops {
  // Those of the current instruction set.
  static const VectorLoops& Current();

  // By BERTH_FUNCTION_* value. Null for those that are rare in networks. A comparison takes f32 and
  // gives the bits of an i32. The bitwise functions take those too.
  std::array<MapLoop, BERTH_FUNCTION_SELECT + 1> maps;

  // `b` where the i32 in `truths` is not 0, and else `c`.
  void (*select)(const float* truths, const float* b, const float* c, size_t count, float* out);

  // The softmax of `scale * x`, or its logarithm. `scale` is not negative, and `out` may be `x`.
  // Returns false if every element is minus infinity, which makes the results NaNs.
  bool (*softmax)(const float* x, size_t count, float scale, bool takes_log, float* out);

  // out[column * out_stride + row] = x[row * x_stride + column].
  void (*transpose)(const float* x, ptrdiff_t x_stride, size_t rows, size_t columns, float* out,
                    ptrdiff_t out_stride);

  // These combine the `count` floats that each source has, element by element.
  void (*maximum)(std::span<const float* const> sources, size_t count, float* out);
  // Source `i` is multiplied by `weights + i * count`, unless `weights` is null.
  void (*sum)(std::span<const float* const> sources, const float* weights, size_t count,
              float* out);

  void (*round_to_bf16)(const float* x, size_t count, uint16_t* out);
  // As an i8 convolution quantizes. Returns whether there was a NaN, whose byte is unspecified.
  bool (*round_to_bytes)(const float* x, size_t count, float step, float zero_point, uint8_t* out);
};

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_VECTOR_LOOPS_H_
