// The table of element types, and the sizes and names of tensors.

#ifndef BERTH_KERNELS_TENSOR_H_
#define BERTH_KERNELS_TENSOR_H_

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "abi/berth_driver.h"
#include "absl/status/status.h"

namespace berth {

struct ElementType {
  uint32_t id;  // A BERTH_TYPE_* value.
  std::string_view name;
  uint32_t block_length;
  uint32_t block_bytes;
  bool holds_weights;
  bool holds_kv;  // And any other state. Pages of keys and values may also be q8.
};

std::span<const ElementType> ElementTypes();

// Null if there is no such type.
const ElementType* FindElementType(uint32_t id);

// These keep every index into a tensor within 32 bits, and every size within 64.
inline constexpr uint32_t kMaxDimension = 1U << 24;
inline constexpr uint64_t kMaxElements = uint64_t{1} << 36;

berth_tensor MakeTensor(uint32_t type, std::initializer_list<uint32_t> dimensions);

// A tensor with the elements of a shape of any rank, in the same order. A rank of 1 to 4 stays. A
// higher one has neighbours merged. The result may fail CheckTensor().
berth_tensor FoldedTensor(uint32_t type, std::span<const int64_t> shape);

// Whether the type is known and the shape is within the limits.
absl::Status CheckTensor(const berth_tensor& tensor);

// These need a tensor that passes CheckTensor().
uint32_t RowLength(const berth_tensor& tensor);
uint64_t RowCount(const berth_tensor& tensor);
uint64_t RowBytes(const berth_tensor& tensor);
uint64_t ElementCount(const berth_tensor& tensor);
uint64_t TensorBytes(const berth_tensor& tensor);

// One of the matrices of a tensor [w, n, k].
inline berth_tensor MatrixOf(const berth_tensor& stack) {
  return MakeTensor(stack.type, {stack.dimensions[1], stack.dimensions[2]});
}

// "q8[576,1536]". Takes any tensor.
std::string Describe(const berth_tensor& tensor);

}  // namespace berth

bool operator==(const berth_tensor& left, const berth_tensor& right);

#endif  // BERTH_KERNELS_TENSOR_H_
