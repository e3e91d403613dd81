#include "kernels/tensor.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/status.h"

namespace berth {
namespace {

constexpr std::array<ElementType, 16> kElementTypes = {{
    {BERTH_TYPE_F32, "f32", 1, 4, /*holds_weights=*/true, /*holds_kv=*/true},
    {BERTH_TYPE_F16, "f16", 1, 2, /*holds_weights=*/true, /*holds_kv=*/true},
    {BERTH_TYPE_BF16, "bf16", 1, 2, /*holds_weights=*/true, /*holds_kv=*/false},
    {BERTH_TYPE_I32, "i32", 1, 4, /*holds_weights=*/false, /*holds_kv=*/false},
    {BERTH_TYPE_U8, "u8", 1, 1, /*holds_weights=*/false, /*holds_kv=*/false},
    {BERTH_TYPE_Q8_0, "q8", 32, 34, /*holds_weights=*/true, /*holds_kv=*/false},
    {BERTH_TYPE_Q4_0, "q4", 32, 18, /*holds_weights=*/true, /*holds_kv=*/false},
    {BERTH_TYPE_Q4_1, "q4_1", 32, 20, /*holds_weights=*/true, /*holds_kv=*/false},
    {BERTH_TYPE_Q5_0, "q5_0", 32, 22, /*holds_weights=*/true, /*holds_kv=*/false},
    {BERTH_TYPE_Q5_1, "q5_1", 32, 24, /*holds_weights=*/true, /*holds_kv=*/false},
    {BERTH_TYPE_Q4_K, "q4_k", 256, 144, /*holds_weights=*/true, /*holds_kv=*/false},
    {BERTH_TYPE_Q5_K, "q5_k", 256, 176, /*holds_weights=*/true, /*holds_kv=*/false},
    {BERTH_TYPE_Q6_K, "q6_k", 256, 210, /*holds_weights=*/true, /*holds_kv=*/false},
    {BERTH_TYPE_I8, "i8", 1, 1, /*holds_weights=*/false, /*holds_kv=*/false},
    {BERTH_TYPE_BOOL, "bool", 1, 1, /*holds_weights=*/false, /*holds_kv=*/false},
    {BERTH_TYPE_I64, "i64", 1, 8, /*holds_weights=*/false, /*holds_kv=*/false},
}};

std::span<const uint32_t> Dimensions(const berth_tensor& tensor) {
  return {tensor.dimensions, std::min<size_t>(tensor.rank, BERTH_MAX_RANK)};
}

}  // namespace

std::span<const ElementType> ElementTypes() { return kElementTypes; }

const ElementType* FindElementType(uint32_t id) {
  const auto* found = std::ranges::find(kElementTypes, id, &ElementType::id);
  return found != kElementTypes.end() ? found : nullptr;
}

berth_tensor MakeTensor(uint32_t type, std::initializer_list<uint32_t> dimensions) {
  CHECK_LE(dimensions.size(), size_t{BERTH_MAX_RANK});
  berth_tensor tensor = {.type = type, .rank = static_cast<uint32_t>(dimensions.size())};
  std::ranges::copy(dimensions, tensor.dimensions);
  return tensor;
}

berth_tensor FoldedTensor(uint32_t type, std::span<const int64_t> shape) {
  std::vector<uint64_t> dimensions(shape.begin(), shape.end());
  if (dimensions.empty()) dimensions.push_back(1);
  while (dimensions.size() > BERTH_MAX_RANK) {
    const auto merged = [&](size_t i) {
      return SaturatingMultiply(dimensions[i], dimensions[i + 1]);
    };
    // Axis 0 stays, since batches are stacked along it.
    size_t least = 1;
    for (size_t i = 2; i + 1 < dimensions.size(); ++i) {
      if (merged(i) < merged(least)) least = i;
    }
    dimensions[least] = merged(least);
    dimensions.erase(dimensions.begin() + static_cast<ptrdiff_t>(least) + 1);
  }
  berth_tensor tensor = {.type = type};
  for (const uint64_t dimension : dimensions)
    tensor.dimensions[tensor.rank++] = std::min<uint64_t>(dimension, UINT32_MAX);
  return tensor;
}

absl::Status CheckTensor(const berth_tensor& tensor) {
  if (FindElementType(tensor.type) == nullptr) {
    return Unimplemented("element type ", tensor.type, " is unknown to this version of Berth");
  }
  if (tensor.rank < 1 || tensor.rank > BERTH_MAX_RANK) {
    return Invalid("a tensor has ", tensor.rank, " dimensions, and must have 1 to ",
                   BERTH_MAX_RANK);
  }
  for (const uint32_t dimension : Dimensions(tensor)) {
    if (dimension < 1 || dimension > kMaxDimension) {
      return Invalid("the dimensions of ", Describe(tensor), " must be 1 to ", kMaxDimension);
    }
  }
  if (ElementCount(tensor) > kMaxElements) {
    return Invalid(Describe(tensor), " has more than ", kMaxElements, " elements");
  }
  return absl::OkStatus();
}

uint32_t RowLength(const berth_tensor& tensor) { return tensor.dimensions[tensor.rank - 1]; }

uint64_t RowCount(const berth_tensor& tensor) { return ElementCount(tensor) / RowLength(tensor); }

uint64_t RowBytes(const berth_tensor& tensor) {
  const ElementType& type = *FindElementType(tensor.type);
  return uint64_t{DivideRoundingUp(RowLength(tensor), type.block_length)} * type.block_bytes;
}

uint64_t ElementCount(const berth_tensor& tensor) {
  uint64_t count = 1;
  for (const uint32_t dimension : Dimensions(tensor)) count = SaturatingMultiply(count, dimension);
  return count;
}

uint64_t TensorBytes(const berth_tensor& tensor) { return RowCount(tensor) * RowBytes(tensor); }

std::string Describe(const berth_tensor& tensor) {
  const ElementType* type = FindElementType(tensor.type);
  return absl::StrCat(type != nullptr ? type->name : "?", "[",
                      absl::StrJoin(Dimensions(tensor), ","), "]");
}

}  // namespace berth

bool operator==(const berth_tensor& left, const berth_tensor& right) {
  return left.type == right.type && left.rank == right.rank &&
         std::ranges::equal(berth::Dimensions(left), berth::Dimensions(right));
}
