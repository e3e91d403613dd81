// As much of CUDA C++ as the kernels use, for the host's compiler.

#ifndef BERTH_TESTS_DOUBLES_INCLUDE_CUDA_FP16_H_
#define BERTH_TESTS_DOUBLES_INCLUDE_CUDA_FP16_H_

#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>

#include "tests/doubles/controls.h"
#include "tests/doubles/fragment_layouts.h"
#include "tests/doubles/workgroup.h"

// NOLINTBEGIN: the names and types are CUDA's.
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define fmaf berth::doubles::MultiplyAdd
#define blockIdx (Index{berth::doubles::GroupIndex()})
#define threadIdx (Index{berth::doubles::ThreadIndex()})

// No card has warps of 64, but the kernels must not depend on that.
#define kWarpLanes berth::doubles::Lanes()

struct Index {
  unsigned x;
};

inline unsigned* CheckedWords(uint64_t address, int count) {
  berth::doubles::CheckAccess(address, 4 * count);
  return reinterpret_cast<unsigned*>(address);
}
template <int kWords>
void LoadGlobal(uint64_t at, unsigned* to) {
  __builtin_memcpy(to, CheckedWords(at, kWords), 4 * kWords);
}
template <int kWords>
void StoreGlobal(uint64_t at, const unsigned* from) {
  __builtin_memcpy(CheckedWords(at, kWords), from, 4 * kWords);
}

inline void __syncthreads() { berth::doubles::WorkgroupBarrier(); }

inline float __shfl_xor_sync(unsigned mask, float value, unsigned distance) {
  berth::doubles::Require(mask == ~0U, berth::doubles::Fault::kDivergence);
  const auto& lanes = berth::doubles::Exchange({std::bit_cast<uint32_t>(value)});
  return std::bit_cast<float>(lanes[threadIdx.x % kWarpLanes ^ distance][0]);
}

inline int ByteOf(uint32_t word, int index) { return static_cast<int8_t>(word >> 8 * index); }

// The control file "planted_bug" makes one instruction wrong: 1 for dp4a, and 2 for the tensor
// core.
inline bool HasBug(int which) {
  static const int kBug = berth::doubles::Peek("planted_bug").value_or(0);
  return kBug == which;
}

inline int __dp4a(int a, int b, int sum) {
  for (int i = 0; i < 4; ++i) sum += ByteOf(a, i) * ByteOf(b, i);
  return HasBug(1) && ByteOf(a, 2) == 16 ? sum + ByteOf(b, 2) : sum;
}

#define HAS_TENSOR_CORES
// Where each lane's values lie in the three matrices comes from CUTLASS.
inline void MultiplyBytes16x8x32(const unsigned* a, const unsigned* b, unsigned* sums) {
  const auto& all = berth::doubles::Exchange({a[0], a[1], a[2], a[3], b[0], b[1]});
  const unsigned lane = threadIdx.x % 32;
  const auto* warp = &all[threadIdx.x % kWarpLanes - lane];
  // The warp's first lane is the first to get here.
  static int8_t left[16 * 32];
  static int8_t right[8 * 32];
  for (int other = 0; lane == 0 && other < 32; ++other) {
    for (int i = 0; i < 16; ++i) left[kLayoutOfA[other][i]] = ByteOf(warp[other][i / 4], i % 4);
    for (int i = 0; i < 8; ++i) right[kLayoutOfB[other][i]] = ByteOf(warp[other][4 + i / 4], i % 4);
  }
  for (int i = 0; i < 4; ++i) {
    const int at = kLayoutOfC[HasBug(2) && lane == 31 ? 30 : lane][i];
    sums[i] = 0;
    for (int k = 0; k < 32; ++k) sums[i] += left[at % 16 + 16 * k] * right[at / 16 + 8 * k];
  }
}

inline void Signal(uint64_t at, unsigned value) {
  __atomic_store_n(CheckedWords(at, 1), value, __ATOMIC_RELEASE);
}
inline unsigned Observe(uint64_t at) {
  return __atomic_load_n(CheckedWords(at, 1), __ATOMIC_ACQUIRE);
}
inline void __nanosleep(unsigned) { berth::doubles::Pause(); }
// At one cycle in a nanosecond, or at as many as the control file "gigahertz" says.
inline long long clock64() {
  static const int kRate = berth::doubles::Peek("gigahertz").value_or(1);
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1) * kRate;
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
