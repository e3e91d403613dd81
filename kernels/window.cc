#include "kernels/window.h"

#include <algorithm>
#include <cstdlib>

namespace berth {

bool WindowAxis::is_within_limits() const {
  constexpr int64_t kLimit = 1 << 28;
  return std::max({inputs * input_dilation, window * dilation, stride, std::abs(pad_before),
                   std::abs(pad_after)}) <= kLimit;
}

int64_t WindowAxis::outputs() const {
  const int64_t end = pad_before + (inputs - 1) * input_dilation + 1;
  const int64_t room =
      end + pad_after - ((window - 1) * dilation + 1) + (rounds_up ? stride - 1 : 0);
  if (room < 0) return 0;
  const int64_t last = room / stride;
  return rounds_up && last * stride >= end ? last : last + 1;
}

std::array<WindowAxis, 2> WindowOf(const Command& command) {
  const auto element = [&](size_t list, size_t index, int64_t fallback) {
    return list < command.lists.size() && !command.lists[list].empty() ? command.lists[list][index]
                                                                       : fallback;
  };
  const auto along = [&](size_t axis) {
    return WindowAxis{
        .inputs = static_cast<int64_t>(command.dimension(BERTH_UNARY_X, 1 + axis)),
        .window = element(BERTH_WINDOW, axis, 1),
        .stride = element(BERTH_STRIDES, axis, 1),
        .dilation = element(BERTH_DILATIONS, axis, 1),
        .pad_before = element(BERTH_PADS, axis, 0),
        .pad_after = element(BERTH_PADS, 2 + axis, 0),
        .input_dilation = element(BERTH_INPUT_DILATIONS, axis, 1),
        .rounds_up = command.op == BERTH_OP_WINDOW_POOL && command.attributes[BERTH_CEIL] != 0};
  };
  return {along(0), along(1)};
}

}  // namespace berth
