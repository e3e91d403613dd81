// The geometry of `convolution` and `window_pool`.

#ifndef BERTH_KERNELS_WINDOW_H_
#define BERTH_KERNELS_WINDOW_H_

#include <array>
#include <cstdint>

#include "kernels/command.h"

namespace berth {

// So many products of an i8 and a byte less its zero point always add up within an i32.
inline constexpr uint64_t kMaxExactProducts = 65536;

struct WindowAxis {
  static constexpr int64_t kOutside = -1;

  // Whether every position, from the first pad to the end of a last window, fits an i32.
  bool is_within_limits() const;
  // How many windows there are. May be 0.
  int64_t outputs() const;

  // Of a window's element, counted from the first input after any input dilation.
  int64_t Position(int64_t output, int64_t tap) const {
    return output * stride + tap * dilation - pad_before;
  }
  // The input that a window's element reads, or kOutside for a pad or a gap.
  int64_t Source(int64_t output, int64_t tap) const {
    const int64_t position = Position(output, tap);
    if (position < 0 || position % input_dilation != 0) return kOutside;
    return position / input_dilation < inputs ? position / input_dilation : kOutside;
  }

  int64_t inputs = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  int64_t input_dilation = 1;
  bool rounds_up = false;
};

// Along the rows, and along the columns. The command's lists must be valid in themselves.
std::array<WindowAxis, 2> WindowOf(const Command& command);

}  // namespace berth

#endif  // BERTH_KERNELS_WINDOW_H_
