// As much of CUDA C++ as the kernels use, for the host's compiler.

#ifndef BERTH_TESTS_DOUBLES_INCLUDE_CUDA_FP16_H_
#define BERTH_TESTS_DOUBLES_INCLUDE_CUDA_FP16_H_

#include <bit>
#include <cmath>
#include <cstdint>

#include "tests/doubles/workgroup.h"

// NOLINTBEGIN: the names and types are CUDA's.
#define __CUDA_ARCH__ 800
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __builtin_assume(condition) (void)(condition)
#define blockIdx (Index{berth::doubles::GroupIndex()})
#define threadIdx (Index{berth::doubles::ThreadIndex()})

struct Index {
  unsigned x;
};

struct alignas(8) uint2 {
  unsigned x, y;
};

// The kernels ask this at every access to memory.
template <typename T>
bool __isGlobal(T* pointer) {
  berth::doubles::CheckAccess(reinterpret_cast<uint64_t>(pointer), sizeof(T));
  return true;
}

inline void __syncthreads() { berth::doubles::WorkgroupBarrier(); }

inline float __shfl_xor_sync(unsigned mask, float value, unsigned distance) {
  berth::doubles::Require(mask == ~0U, berth::doubles::Fault::kDivergence);
  return berth::doubles::Exchange({value})[threadIdx.x % berth::doubles::kLanes ^ distance][0];
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline _Float16 __ushort_as_half(unsigned short bits) { return std::bit_cast<_Float16>(bits); }
inline unsigned short __half_as_ushort(_Float16 value) {
  return std::bit_cast<unsigned short>(value);
}
inline float __half2float(_Float16 value) { return value; }
inline _Float16 __float2half_rn(float value) { return static_cast<_Float16>(value); }
// NOLINTEND

#endif  // BERTH_TESTS_DOUBLES_INCLUDE_CUDA_FP16_H_
