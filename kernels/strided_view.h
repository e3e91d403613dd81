#ifndef BERTH_KERNELS_STRIDED_VIEW_H_
#define BERTH_KERNELS_STRIDED_VIEW_H_

#include <array>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/command.h"

namespace berth {

// Where an operand of `elementwise` or `copy` has its element for each index of the command's
// shape, with the defaults of empty lists filled in. Everything counts elements.
struct StridedView {
  // Whether every element of the operand's view lies inside the operand.
  static absl::Status Check(const Command& command, size_t operand);
  // The operand must pass Check().
  static StridedView Of(const Command& command, size_t operand);

  int64_t size() const;
  // Of the element that comes `index`th in row-major order.
  int64_t OffsetOf(int64_t index) const;
  // False proves that no two indices have one element.
  bool may_repeat() const;

  size_t rank = 0;  // At least 1.
  std::array<int64_t, BERTH_MAX_VIEW_RANK> shape{};
  std::array<int64_t, BERTH_MAX_VIEW_RANK> strides{};
  int64_t offset = 0;
};

}  // namespace berth

#endif  // BERTH_KERNELS_STRIDED_VIEW_H_
