#include "kernels/strided_view.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/shapes.h"
#include "kernels/tensor.h"

namespace berth {

absl::Status StridedView::Check(const Command& command, size_t operand) {
  const std::vector<int64_t>& shape = command.lists[BERTH_SHAPE];
  uint64_t size = 1;
  for (const int64_t extent : shape) size = SaturatingMultiply(size, extent);
  if (size > kMaxArrayElements)
    return Invalid("its shape has more than ", kMaxArrayElements, " elements");
  const char* name = berth_find_op(command.op)->operands[operand].name;
  if (!command.lists[operand].empty() && command.lists[operand].size() != shape.size())
    return Invalid("operand ", name, " does not have a stride for each dimension of the shape");
  const StridedView view = Of(command, operand);
  int64_t lowest = view.offset;
  int64_t highest = view.offset;
  // The extents less one add up to less than their product, so this stays below 2^62.
  for (size_t axis = 0; axis < view.rank; ++axis)
    (view.strides[axis] < 0 ? lowest : highest) += (view.shape[axis] - 1) * view.strides[axis];
  if (lowest >= 0 && std::cmp_less(highest, ElementCount(command.tensor(operand))))
    return absl::OkStatus();
  return Invalid("the strides of operand ", name, " reach outside ",
                 Describe(command.tensor(operand)));
}

StridedView StridedView::Of(const Command& command, size_t operand) {
  const bool is_copy = command.op == BERTH_OP_COPY;
  const size_t whole = is_copy ? size_t{BERTH_UNARY_X} : size_t{BERTH_ELEMENTWISE_OUT};
  StridedView view = {.rank = std::max<size_t>(command.lists[BERTH_SHAPE].size(), 1),
                      .shape = {static_cast<int64_t>(ElementCount(command.tensor(whole)))}};
  std::ranges::copy(command.lists[BERTH_SHAPE], view.shape.begin());
  if (is_copy) view.offset = static_cast<int64_t>(command.attributes[operand - BERTH_UNARY_X]);
  int64_t stride = 1;
  for (size_t axis = view.rank; axis > 0; --axis) {
    view.strides[axis - 1] = stride;
    stride *= view.shape[axis - 1];
  }
  if (operand < command.lists.size())
    std::ranges::copy(command.lists[operand], view.strides.begin());
  return view;
}

int64_t StridedView::size() const {
  int64_t size = 1;
  for (size_t axis = 0; axis < rank; ++axis) size *= shape[axis];
  return size;
}

int64_t StridedView::OffsetOf(int64_t index) const {
  int64_t at = offset;
  for (size_t axis = rank - 1; axis > 0; --axis) {
    at += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return at + index * strides[0];
}

bool StridedView::may_repeat() const {
  std::array<std::pair<int64_t, int64_t>, BERTH_MAX_VIEW_RANK> axes{};
  for (size_t axis = 0; axis < rank; ++axis) axes[axis] = {std::abs(strides[axis]), shape[axis]};
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [stride, extent] : axes) {
    if (extent <= 1) continue;
    if (stride <= reach) return true;
    reach += stride * (extent - 1);
  }
  return false;
}

}  // namespace berth
