#ifndef BERTH_KERNELS_CPU_WINDOWS_H_
#define BERTH_KERNELS_CPU_WINDOWS_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/window.h"

namespace berth::cpu {

// The windows of a `convolution` or a `window_pool`. Pixels are numbered across the whole batch,
// and a tap is one element of a window.
class Windows {
 public:
  static constexpr int64_t kOutside = WindowAxis::kOutside;

  // A pixel of the result.
  struct Place {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  explicit Windows(const Command& command)
      : axes_(WindowOf(command)),
        height_(axes_[0].outputs()),
        width_(axes_[1].outputs()),
        pixels_(command.dimension(BERTH_UNARY_X, 0) * height_ * width_) {}

  const WindowAxis& rows() const { return axes_[0]; }
  const WindowAxis& columns() const { return axes_[1]; }
  size_t pixels() const { return pixels_; }
  size_t taps() const { return rows().window * columns().window; }
  // Whether each window is one pixel, and there are as many as the input has.
  bool is_pointwise() const {
    return taps() == 1 && height_ == rows().inputs && width_ == columns().inputs;
  }

  Place PlaceOf(size_t pixel) const {
    const auto index = static_cast<int64_t>(pixel);
    return {index / width_ / height_, index / width_ % height_, index % width_};
  }
  void Advance(Place& place) const {
    if (++place.column < width_) return;
    place.column = 0;
    if (++place.row < height_) return;
    place.row = 0;
    ++place.image;
  }

  // The first pixel of the input row that a row of the window reads, or kOutside.
  int64_t RowStart(const Place& place, int64_t window_row) const {
    const int64_t row = Source(rows(), place.row, window_row);
    return row == kOutside ? kOutside : (place.image * rows().inputs + row) * columns().inputs;
  }

  // Calls `visit` with each tap's input pixel, or with kOutside.
  template <typename Visit>
  void ForEachTap(const Place& place, const Visit& visit) const {
    for (int64_t i = 0; i < rows().window; ++i) ForEachTapOfRow(place, RowStart(place, i), visit);
  }
  template <typename Visit>
  void ForEachTapOfRow(const Place& place, int64_t row_start, const Visit& visit) const {
    for (int64_t i = 0; i < columns().window; ++i) {
      const int64_t column = Source(columns(), place.column, i);
      visit(row_start == kOutside || column == kOutside ? kOutside : row_start + column);
    }
  }

 private:
  // Spares the common case a division.
  static int64_t Source(const WindowAxis& axis, int64_t output, int64_t tap) {
    if (axis.input_dilation != 1) return axis.Source(output, tap);
    const int64_t position = axis.Position(output, tap);
    return position >= 0 && position < axis.inputs ? position : kOutside;
  }

  std::array<WindowAxis, 2> axes_;
  int64_t height_;
  int64_t width_;
  size_t pixels_;
};

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_WINDOWS_H_
