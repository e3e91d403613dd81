#include "compiler/source/checkpoint.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/utf8.h"
#include "kernels/encoding.h"
#include "kernels/tensor.h"

namespace berth {

uint64_t StoredTensor::row_bytes() const {
  const ElementType& element = *FindElementType(type);
  return (shape.size() > 1 ? shape.back() / element.block_length : 1) * element.block_bytes;
}

absl::Status StoredTensor::ReadRows(uint64_t first, MutableBytes rows) const {
  return view ? view(first, rows) : file->ReadAt(offset + first * row_bytes(), rows);
}

absl::Status StoredTensor::ReadBlock(const Block& block, bool is_transposed,
                                     std::span<float> out) const {
  if (!is_transposed) {
    std::vector<std::byte> stored(block.rows * row_bytes());
    std::vector<float> whole(shape.size() > 1 ? shape.back() : 1);
    BERTH_RETURN_IF_ERROR(ReadRows(block.first_row, stored));
    for (size_t row = 0; row < block.rows; ++row) {
      DecodeRow(type, &stored[row * row_bytes()], whole);
      std::copy_n(&whole[block.first_column], block.columns, &out[row * block.columns]);
    }
    return absl::OkStatus();
  }
  if (view || FindElementType(type)->block_length > 1) {
    std::vector<float> stored(out.size());
    BERTH_RETURN_IF_ERROR(
        ReadBlock({block.first_column, block.columns, block.first_row, block.rows}, false, stored));
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = stored[i % block.columns * block.rows + i / block.columns];
    return absl::OkStatus();
  }
  const size_t element_bytes = FindElementType(type)->block_bytes;
  std::vector<std::byte> stored(block.rows * element_bytes);
  std::vector<float> column(block.rows);
  for (uint64_t i = 0; i < block.columns; ++i) {
    const uint64_t first = (block.first_column + i) * shape.back() + block.first_row;
    BERTH_RETURN_IF_ERROR(file->ReadAt(offset + first * element_bytes, stored));
    DecodeRow(type, stored.data(), column);
    for (size_t row = 0; row < block.rows; ++row) out[row * block.columns + i] = column[row];
  }
  return absl::OkStatus();
}

absl::Status UnreadableType(std::string_view file, const StoredTensor& tensor) {
  return Unimplemented(file, ": tensor ", Quoted(tensor.name), " has the type ",
                       Quoted(tensor.type_name),
                       ", which Berth does not read. It reads F32, F16, BF16, MXFP4 and F8_E4M3 "
                       "with block scales, and from GGUF "
                       "also Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K.");
}

absl::Status Truncated(const std::filesystem::path& path, uint64_t size, uint64_t needed) {
  return Error(absl::StatusCode::kDataLoss, Quoted(path.native()), " is truncated: it has ", size,
               " bytes and needs ", needed, ". Download or copy it again.");
}

absl::Status CheckInside(const std::filesystem::path& path, uint64_t size, uint64_t data,
                         std::span<const Extent> extents) {
  uint64_t needed = data;
  for (const Extent& extent : extents) needed = std::max(needed, SaturatingAdd(data, extent.end));
  return needed > size ? Truncated(path, size, needed) : absl::OkStatus();
}

absl::Status CheckCoverage(const std::filesystem::path& path, uint64_t size, uint64_t data,
                           uint64_t alignment, std::vector<Extent> extents) {
  BERTH_RETURN_IF_ERROR(CheckInside(path, size, data, extents));
  const auto damaged = [&](const auto&... why) {
    return Error(absl::StatusCode::kDataLoss, Quoted(path.native()), " is damaged: ", why...,
                 ". Its tensors must cover it exactly. Download or copy it again.");
  };
  std::ranges::sort(extents, {},
                    [](const Extent& next) { return std::pair(next.begin, next.end); });
  uint64_t covered = 0;
  for (const Extent& extent : extents) {
    if (extent.begin < covered)
      return damaged("tensor ", Quoted(extent.tensor), " overlaps another");
    if (extent.begin > covered) {
      return damaged("the ", extent.begin - covered, " bytes before tensor ", Quoted(extent.tensor),
                     " belong to none");
    }
    covered = RoundUp(extent.end, alignment);
  }
  if (size <= data + covered) return absl::OkStatus();
  return damaged("it has ", size - data - covered, " bytes more than its header accounts for");
}

}  // namespace berth
