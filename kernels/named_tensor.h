#ifndef BERTH_KERNELS_NAMED_TENSOR_H_
#define BERTH_KERNELS_NAMED_TENSOR_H_

#include <algorithm>
#include <span>
#include <string_view>

#include "kernels/tensor.h"

namespace berth {

// A tensor as a user describes one. An unknown type becomes 0, and a rank that is too
// high stays, for CheckTensor() to refuse.
inline berth_tensor TensorNamed(std::string_view type, std::span<const uint32_t> shape) {
  const auto found = std::ranges::find(ElementTypes(), type, &ElementType::name);
  berth_tensor tensor = {.type = found != ElementTypes().end() ? found->id : 0,
                         .rank = static_cast<uint32_t>(shape.size())};
  std::copy_n(shape.begin(), std::min<size_t>(shape.size(), BERTH_MAX_RANK), tensor.dimensions);
  return tensor;
}

}  // namespace berth

#endif  // BERTH_KERNELS_NAMED_TENSOR_H_
