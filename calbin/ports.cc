#include "calbin/ports.h"

#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/tensor.h"

namespace berth {

std::vector<uint32_t> ShapeOf(const manifest::Port& port) {
  const auto& sizes = port.has_shape() ? port.shape().dimensions() : port.tensor().dimensions();
  return {sizes.begin(), sizes.end()};
}

absl::Status CheckShape(uint32_t type, std::span<const uint32_t> shape) {
  BERTH_RETURN_IF_ERROR(CheckTensor(MakeTensor(type, {1})));
  if (shape.size() > kMaxPortRank)
    return Invalid("a tensor has ", shape.size(), " dimensions, and may have ", kMaxPortRank);
  uint64_t count = 1;
  for (const uint32_t size : shape) {
    if (size < 1 || size > kMaxDimension)
      return Invalid("the dimensions of ", Describe(type, shape), " must be 1 to ", kMaxDimension);
    count = SaturatingMultiply(count, size);
  }
  if (count <= kMaxElements) return absl::OkStatus();
  return Invalid(Describe(type, shape), " has more than ", kMaxElements, " elements");
}

uint64_t ShapeBytes(uint32_t type, std::span<const uint32_t> shape) {
  uint64_t bytes = RowBytes(MakeTensor(type, {shape.empty() ? 1 : shape.back()}));
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) bytes *= shape[axis];
  return bytes;
}

std::string Describe(uint32_t type, std::span<const uint32_t> shape) {
  const ElementType* known = FindElementType(type);
  return absl::StrCat(known != nullptr ? known->name : "?", "[", absl::StrJoin(shape, ","), "]");
}

}  // namespace berth
