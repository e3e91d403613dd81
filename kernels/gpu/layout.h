// How the GPU kernels store parameters and KV pages. source/layout.inc has the planes of a row.

#ifndef BERTH_KERNELS_GPU_LAYOUT_H_
#define BERTH_KERNELS_GPU_LAYOUT_H_

#include <cstdint>
#include <vector>

#include "abi/berth_driver.h"
#include "base/bytes.h"

namespace berth::gpu {

inline constexpr uint64_t kAlignment = 256;

uint64_t PackedBytes(const berth_tensor& parameter);
uint64_t KvPageBytes(const berth_tensor& page);
// Of BERTH_SPACE_STATE.
uint64_t StatePageBytes(const berth_tensor& page);

// Where some stored rows of a parameter go. Rows share their bytes' range with the others of their
// panel, so the first `earlier_bytes` of it also hold rows that have been written before.
struct RowRange {
  uint64_t offset;
  uint64_t size;
  uint64_t earlier_bytes;
};
RowRange RangeOfRows(const berth_tensor& parameter, uint64_t first_row, uint64_t row_count);

// `packed` is the rows' range. It leaves the bytes of other rows as they are.
void PackRows(const berth_tensor& parameter, uint64_t first_row, Bytes rows, MutableBytes packed);

}  // namespace berth::gpu

#endif  // BERTH_KERNELS_GPU_LAYOUT_H_
