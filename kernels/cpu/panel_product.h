// The inner loop of convolution, attention and the f32 matmuls: some rows times one panel of
// weights. It reads the rows where they lie, so a convolution need not copy its windows.

#ifndef BERTH_KERNELS_CPU_PANEL_PRODUCT_H_
#define BERTH_KERNELS_CPU_PANEL_PRODUCT_H_

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "abi/berth_driver.h"

namespace berth::cpu {

// The most rows that any instruction set multiplies at once. Multiples of it waste nothing.
inline constexpr size_t kProductRows = 7;

// out = clamp(activation(rows * panel + bias) + residual). A result's sum has one order, which for
// f32 is that of matmul.cc.
struct PanelProduct {
  // Of the weights: f32, bf16 or i8. The rows have f32, bf16 or u8 elements to match.
  uint32_t type = BERTH_TYPE_F32;

  // A row is `segments` runs of `words` 4-byte words. Run `s` of row `r` starts `source_offset`
  // bytes after `sources[s * rows + r]`.
  const std::byte* const* sources = nullptr;
  size_t source_offset = 0;
  size_t rows = 0;
  size_t segments = 1;
  size_t words = 0;

  // Word after word, each for all of the panel's columns, as in layout.h.
  const std::byte* panel = nullptr;
  // What later products will need, such as the next panel. It is fetched into the L2 cache bit by
  // bit, since many requests at once would hold up this product's own reads. Empty ranges come
  // last.
  std::array<std::span<const std::byte>, 3> ahead{};

  // Only these columns of the panel are stored.
  size_t first_column = 0;
  size_t end_column = 0;
  // These point at the panel's column 0. `out` and `residual` have rows `stride` apart.
  float* out = nullptr;
  const float* residual = nullptr;  // May be null.
  const float* bias = nullptr;      // May be null.
  size_t stride = 0;
  uint32_t activation = BERTH_ACTIVATION_NONE;  // For f32 only.
  float least = -INFINITY;
  float most = INFINITY;

  // For i8: a sum less `zero_point` times its column's total, times `step` and its column's scale.
  const int32_t* totals = nullptr;
  const float* scales = nullptr;
  int32_t zero_point = 0;
  float step = 0;
  // For i8: unless this is 0, results are rounded to multiples of it, and `least` and `most` count
  // such steps.
  float result_step = 0;
};

void Multiply(const PanelProduct& product);

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_PANEL_PRODUCT_H_
