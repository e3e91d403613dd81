// Sorts the rows of a matmul's result by the matrix that they need, so that each is read once.

#ifndef BERTH_KERNELS_CPU_BATCHES_H_
#define BERTH_KERNELS_CPU_BATCHES_H_

#include <cstdint>
#include <span>

#include "kernels/cpu/ops.h"

namespace berth::cpu {

// With fewer rows, it never pays to unpack a quantized panel before the tiles read it.
inline constexpr size_t kLeastRowsToUnpack = 16;

// Consecutive entries of Batches::rows.
struct Batch {
  uint32_t slot;
  uint32_t first;
  uint32_t count;
};

// It lies in the call's scratch. An expert op's result has a row for each choice of each row.
struct Batches {
  std::span<const Batch> all;
  std::span<const uint32_t> rows;
  size_t rows_per_input = 1;
  size_t slot_bytes = 0;
  // Room for one unpacked panel on each thread. It is empty if the command has too few rows.
  std::byte* panels = nullptr;
  size_t panel_room = 0;
  std::byte* scratch = nullptr;  // What is left of it, for each entry's activations.
};

// It also fills in the rows whose choice is no expert.
Batches FormBatches(const Call& call);

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_BATCHES_H_
