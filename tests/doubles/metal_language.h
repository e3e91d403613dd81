// As much of Metal's shading language as the kernels use, for the host's compiler.

#ifndef BERTH_TESTS_DOUBLES_METAL_LANGUAGE_H_
#define BERTH_TESTS_DOUBLES_METAL_LANGUAGE_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "tests/doubles/workgroup.h"

// NOLINTBEGIN: the names and types are Metal's.
using uint = unsigned int;
using ulong = unsigned long;

namespace metal {

using half = _Float16;

template <typename T, int size>
struct alignas(sizeof(T) * size) Vector {
  Vector() = default;
  explicit Vector(T value) { std::fill_n(at, size, value); }
  template <std::same_as<T>... Rest>
    requires(sizeof...(Rest) == size - 1)
  Vector(T first, Rest... rest) : at{first, rest...} {}
  template <typename Other>
  explicit Vector(Vector<Other, size> other) {
    std::copy_n(other.at, size, at);
  }

  T& operator[](uint i) { return at[i]; }
  T operator[](uint i) const { return at[i]; }

  T at[size];
};

using float4 = Vector<float, 4>;
using uint4 = Vector<uint, 4>;
using uint2 = Vector<uint, 2>;
using half4 = Vector<half, 4>;
using half2 = Vector<half, 2>;

template <typename To, typename From>
To as_type(From from) {
  return std::bit_cast<To>(from);
}

inline uint min(uint a, uint b) { return std::min(a, b); }
inline uint max(uint a, uint b) { return std::max(a, b); }
inline float min(float a, float b) { return std::fmin(a, b); }
inline float max(float a, float b) { return std::fmax(a, b); }
inline float4 max(float4 a, float4 b) {
  return {max(a[0], b[0]), max(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])};
}
inline float4 operator+(float4 a, float4 b) {
  return {a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]};
}
inline float4 operator*(float4 a, float b) { return {a[0] * b, a[1] * b, a[2] * b, a[3] * b}; }
inline float fma(float a, float b, float c) { return berth::doubles::MultiplyAdd(a, b, c); }
inline float rint(float x) { return std::rint(x); }

namespace precise {
inline float exp(float x) { return std::exp(x); }
inline float sqrt(float x) { return std::sqrt(x); }
}  // namespace precise

template <typename Join>
float4 Reduce(float4 own, float4 result, Join join) {
  const auto bits = as_type<uint4>(own);
  const auto& lanes = berth::doubles::Exchange({bits[0], bits[1], bits[2], bits[3]});
  for (const auto& lane : std::span(lanes).first(berth::doubles::Lanes()))
    result = join(result, as_type<float4>(uint4(lane[0], lane[1], lane[2], lane[3])));
  return result;
}

inline float4 simd_sum(float4 own) {
  return Reduce(own, float4(0), [](float4 a, float4 b) { return a + b; });
}
inline float4 simd_max(float4 own) {
  return Reduce(own, own, [](float4 a, float4 b) { return max(a, b); });
}

enum class mem_flags { mem_threadgroup };
inline void threadgroup_barrier(mem_flags) { berth::doubles::WorkgroupBarrier(); }

template <typename Pointer>
Pointer CheckedPointer(ulong address) {
  berth::doubles::CheckAccess(address, sizeof(*Pointer()));
  return reinterpret_cast<Pointer>(address);
}

}  // namespace metal

#define constant const
#define device
#define threadgroup
#define FIRST_SHARED_SLOT
#define kernel static
// The kernels cast only to reach memory.
#define reinterpret_cast CheckedPointer
// NOLINTEND

#endif  // BERTH_TESTS_DOUBLES_METAL_LANGUAGE_H_
