// CUDA's warp matrix functions for TF32, 16 by 16 by 8. Each lane has a share of each matrix.

#ifndef BERTH_TESTS_DOUBLES_INCLUDE_MMA_H_
#define BERTH_TESTS_DOUBLES_INCLUDE_MMA_H_

#include <bit>
#include <cstdint>
#include <type_traits>

#include "tests/doubles/workgroup.h"

// NOLINTBEGIN: the names and types are CUDA's.
namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };
namespace precision {
struct tf32;
}

template <typename Use, int m, int n, int k, typename Element, typename Layout = void>
struct fragment {
  static_assert(m == 16 && n == 16 && k == 8);
  // With these two layouts, both operands are 16 lines of 8.
  static_assert(std::is_same_v<Use, matrix_a> == std::is_same_v<Layout, row_major> &&
                std::is_same_v<Use, matrix_b> == std::is_same_v<Layout, col_major>);
  static constexpr int num_elements = std::is_same_v<Use, accumulator> ? 8 : 4;
  float x[num_elements];
};

// The lane's share: half of one line.
template <typename Fragment, typename Float>
Float* ShareOf(Float* matrix, unsigned pitch) {
  berth::doubles::Require(reinterpret_cast<uint64_t>(matrix) % 32 == 0 && pitch % 4 == 0,
                          berth::doubles::Fault::kMisaligned);
  const unsigned lane = berth::doubles::ThreadIndex() % berth::doubles::kLanes;
  return matrix + lane / 2 * pitch + lane % 2 * Fragment::num_elements;
}

inline float __float_to_tf32(float value) {
  if (__builtin_isnan(value)) return value;  // Rounding would carry out of a NaN.
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1FFFU);
}

template <typename Fragment>
void fill_fragment(Fragment& to, float value) {
  for (float& element : to.x) element = value;
}

template <typename Fragment>
void load_matrix_sync(Fragment& to, const float* from, unsigned pitch) {
  for (int i = 0; i < to.num_elements; ++i) to.x[i] = ShareOf<Fragment>(from, pitch)[i];
}

template <typename Fragment>
void store_matrix_sync(float* to, const Fragment& from, unsigned pitch, layout_t) {
  for (int i = 0; i < from.num_elements; ++i) ShareOf<Fragment>(to, pitch)[i] = from.x[i];
}

template <typename Sums, typename A, typename B>
void mma_sync(Sums& out, const A& a, const B& b, const Sums& in) {
  const unsigned lane = berth::doubles::ThreadIndex() % berth::doubles::kLanes;
  const auto& all =
      berth::doubles::Exchange({a.x[0], a.x[1], a.x[2], a.x[3], b.x[0], b.x[1], b.x[2], b.x[3]});
  for (unsigned i = 0; i < 8; ++i) {
    float sum = in.x[i];
    for (unsigned k = 0; k < 8; ++k)
      sum += all[lane / 2 * 2 + k / 4][k % 4] * all[(lane % 2 * 8 + i) * 2 + k / 4][4 + k % 4];
    out.x[i] = sum;
  }
}

}  // namespace nvcuda::wmma
// NOLINTEND

#endif  // BERTH_TESTS_DOUBLES_INCLUDE_MMA_H_
