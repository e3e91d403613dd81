// Tensors as callers give and get them.

#ifndef BERTH_CALBIN_HOST_TENSOR_H_
#define BERTH_CALBIN_HOST_TENSOR_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "abi/berth_driver.h"
#include "absl/status/statusor.h"

namespace berth {

// Unlike a driver's tensor, it may be a scalar, or have up to kMaxPortRank dimensions.
struct HostTensor {
  // Fails if no element type is called `type_name`. It checks nothing else.
  static absl::StatusOr<HostTensor> Named(std::string name, std::string_view type_name,
                                          std::span<const uint32_t> shape, std::string bytes);

  // Whether the type is known, the shape is within the limits, and the bytes fill it.
  absl::Status Check() const;

  // These need a tensor that passes Check().
  std::string_view type_name() const;
  // Whether it has no NaN and no infinity.
  bool IsFinite() const;
  bool HasNan() const;
  // The values of one whose type IsIntegerType().
  std::vector<int64_t> Integers() const;

  std::string name;
  uint32_t type = 0;  // A BERTH_TYPE_* value.
  std::vector<uint32_t> shape;
  std::string bytes;  // Row-major.
};

template <typename Value>
HostTensor TensorOf(std::string name, uint32_t type, std::vector<uint32_t> shape,
                    std::span<const Value> values) {
  return {std::move(name), type, std::move(shape),
          std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes())};
}

// A bool counts as an integer.
bool IsIntegerType(uint32_t type);

// The bytes of `values` in an integer type. A value that the type cannot hold is refused. So is one
// outside the range of i32, since ops compute with no wider integers.
absl::StatusOr<std::string> PackIntegers(std::span<const int64_t> values, uint32_t type);

}  // namespace berth

#endif  // BERTH_CALBIN_HOST_TENSOR_H_
