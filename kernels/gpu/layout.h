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

// Fills `packed` with what some stored rows become, and returns where in the parameter that goes.
uint64_t PackRows(const berth_tensor& parameter, uint64_t first_row, Bytes rows,
                  std::vector<std::byte>& packed);

}  // namespace berth::gpu

#endif  // BERTH_KERNELS_GPU_LAYOUT_H_
