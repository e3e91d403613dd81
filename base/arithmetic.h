// Integer arithmetic for sizes, including sizes that come from untrusted files.

#ifndef BERTH_BASE_ARITHMETIC_H_
#define BERTH_BASE_ARITHMETIC_H_

#include <cstdint>
#include <limits>
#include <type_traits>

namespace berth {

template <typename T>
constexpr T DivideRoundingUp(T value, std::type_identity_t<T> divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <typename T>
constexpr T RoundUp(T value, std::type_identity_t<T> multiple) {
  return DivideRoundingUp(value, multiple) * multiple;
}

// What a size becomes when it overflows. It fails every comparison with a limit.
inline constexpr uint64_t kSaturated = std::numeric_limits<uint64_t>::max();

constexpr uint64_t SaturatingAdd(uint64_t left, uint64_t right) {
  uint64_t sum = 0;
  return __builtin_add_overflow(left, right, &sum) ? kSaturated : sum;
}

constexpr uint64_t SaturatingMultiply(uint64_t left, uint64_t right) {
  uint64_t product = 0;
  return __builtin_mul_overflow(left, right, &product) ? kSaturated : product;
}

// Whether `size` bytes at `offset` lie inside a region of `limit` bytes.
constexpr bool FitsWithin(uint64_t offset, uint64_t size, uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

}  // namespace berth

#endif  // BERTH_BASE_ARITHMETIC_H_
