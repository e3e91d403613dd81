// The three transforms of Winograd's F(4x4, 3x3). A tile of 4 by 4 results needs 6 by 6 inputs.
// Once they and the weights are transformed, it takes one product at each of 36 points, where the
// plain sums take 144.

#ifndef BERTH_KERNELS_CPU_WINOGRAD_TRANSFORMS_H_
#define BERTH_KERNELS_CPU_WINOGRAD_TRANSFORMS_H_

#include <cstddef>

#include "kernels/cpu/panel_product.h"

namespace berth::cpu {

struct WinogradTransforms {
  static constexpr size_t kTileSide = 4;
  static constexpr size_t kSide = 6;
  static constexpr size_t kPoints = kSide * kSide;
  // The input's channels must be a multiple of this.
  static constexpr size_t kChannelStep = 16;

  // Those of the current instruction set.
  static const WinogradTransforms& Current();

  // In all three, one point's floats are `point_stride` after those of the one before it.

  // From the 36 pixels of a tile, row by row.
  void (*input)(const float* const* pixels, size_t channels, float* points, size_t point_stride);
  // From a panel of weights, a panel for each of the 6 points in one row.
  void (*weights)(const float* panel, size_t channels, size_t row, float* points,
                  size_t point_stride);
  // Stores the first `height` by `width` results of a tile, whose rows are `row_stride` apart.
  // Of `tile`, it uses the end column and the members from `out` to `most`.
  void (*output)(const float* points, size_t point_stride, const PanelProduct& tile, size_t height,
                 size_t width, size_t row_stride);
};

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_WINOGRAD_TRANSFORMS_H_
