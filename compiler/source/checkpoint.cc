#include "compiler/source/checkpoint.h"

#include "base/status.h"
#include "base/utf8.h"
#include "kernels/tensor.h"

namespace berth {

uint64_t StoredTensor::row_bytes() const {
  const ElementType& element = *FindElementType(type);
  return (shape.size() > 1 ? shape.back() / element.block_length : 1) * element.block_bytes;
}

absl::Status StoredTensor::ReadRows(uint64_t first, MutableBytes rows) const {
  const uint64_t size = row_bytes();
  if (interleaved_rows == 0) return file->ReadAt(offset + first * size, rows);
  const uint64_t half = interleaved_rows / 2;
  for (uint64_t row = first; !rows.empty(); ++row, rows = rows.subspan(size)) {
    const uint64_t within = row % interleaved_rows;
    BERTH_RETURN_IF_ERROR(file->ReadAt(
        offset + (row - within + within % half * 2 + within / half) * size, rows.first(size)));
  }
  return absl::OkStatus();
}

absl::Status Truncated(const File& file, uint64_t size, uint64_t needed) {
  return Error(absl::StatusCode::kDataLoss, Quoted(file.path().native()), " is truncated: it has ",
               size, " bytes and needs ", needed, ". Download or copy it again.");
}

}  // namespace berth
