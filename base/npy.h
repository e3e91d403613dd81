// NumPy's .npy files.

#ifndef BERTH_BASE_NPY_H_
#define BERTH_BASE_NPY_H_

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace berth {

struct NpyArray {
  std::string type;  // "f32", "f16", "i32", "i8" or "u8". For writing, also "i64" or "bool".
  std::vector<uint32_t> shape;
  std::string data;
};

// Always kNpyHeaderBytes long, so that it can be written after the data.
inline constexpr size_t kNpyHeaderBytes = 128;
absl::StatusOr<std::string> NpyHeader(std::string_view type, std::span<const uint32_t> shape);

absl::Status WriteNpy(const std::filesystem::path& path, const NpyArray& array);

// NumPy's defaults, int64 and float64, are narrowed to i32 and f32, and bool becomes
// i32. An integer that does not fit is refused, as is a file of over `limit` bytes.
absl::StatusOr<NpyArray> ReadNpy(const std::filesystem::path& path, uint64_t limit);

}  // namespace berth

#endif  // BERTH_BASE_NPY_H_
