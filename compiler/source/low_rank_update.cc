#include "compiler/source/low_rank_update.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/status.h"

namespace berth {
namespace {

void SetLength(float length, std::span<float> row) {
  double squares = 0;
  for (const float value : row) squares += double{value} * value;
  const auto factor = static_cast<float>(length / std::sqrt(squares));
  for (float& value : row) value *= factor;
}

}  // namespace

absl::Status LowRankUpdate::Apply(uint64_t first_row, std::span<float> rows) const {
  const bool are_transposed = factors_.are_transposed;
  const uint64_t rank = factors_.right.shape[are_transposed ? 1 : 0];
  const uint64_t columns = factors_.right.shape[are_transposed ? 0 : 1];
  const uint64_t count = rows.size() / columns;
  std::vector<float> left(count * rank);
  std::vector<float> right(rank * columns);
  std::vector<float> lengths(count);
  BERTH_RETURN_IF_ERROR(factors_.left.ReadBlock({first_row, count, 0, rank}, are_transposed, left));
  BERTH_RETURN_IF_ERROR(factors_.right.ReadBlock({0, rank, 0, columns}, are_transposed, right));
  if (factors_.lengths)
    BERTH_RETURN_IF_ERROR(factors_.lengths->ReadBlock({first_row, count, 0, 1}, false, lengths));

  // Summed apart from the weights, which are far larger and would round each term away.
  std::vector<float> change(columns);
  for (uint64_t i = 0; i < count; ++i) {
    std::ranges::fill(change, 0.0F);
    for (uint64_t k = 0; k < rank; ++k) {
      const float weight = left[i * rank + k];
      for (uint64_t j = 0; j < columns; ++j) change[j] += weight * right[k * columns + j];
    }
    const std::span row = rows.subspan(i * columns, columns);
    for (uint64_t j = 0; j < columns; ++j) row[j] += factors_.scale * change[j];
    if (factors_.lengths) SetLength(lengths[i], row);
  }
  return absl::OkStatus();
}

}  // namespace berth
