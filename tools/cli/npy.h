// NumPy's .npy files.

#ifndef BERTH_TOOLS_CLI_NPY_H_
#define BERTH_TOOLS_CLI_NPY_H_

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/berth.pb.h"

namespace berth::cli {

// Always kNpyHeaderBytes long, so that it can be written after the data.
inline constexpr size_t kNpyHeaderBytes = 128;
absl::StatusOr<std::string> NpyHeader(std::string_view type, std::span<const uint32_t> shape);

absl::Status WriteNpy(const std::filesystem::path& path, const v1::Tensor& tensor);

// NumPy's defaults, int64 and float64, are narrowed to i32 and f32, and bool becomes
// i32. An integer that does not fit is refused.
absl::StatusOr<v1::Tensor> ReadNpy(const std::filesystem::path& path);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_NPY_H_
