// Other arrangements of a checkpoint's tensors, which copy nothing until they are read. Each takes
// a tensor that has a type, and of the rank that it needs.

#ifndef BERTH_COMPILER_SOURCE_TENSOR_VIEWS_H_
#define BERTH_COMPILER_SOURCE_TENSOR_VIEWS_H_

#include "compiler/source/checkpoint.h"

namespace berth {

// `count` rows of a matrix or a vector, `step` apart. They must exist.
StoredTensor RowsOf(StoredTensor tensor, uint64_t first, uint64_t count, uint64_t step = 1);

// [a, b, c] as the matrix [a * b, c].
StoredTensor Flattened(StoredTensor stack);
// One of the matrices of [a, b, c].
StoredTensor MatrixAt(const StoredTensor& stack, uint64_t index);

// In F32.
StoredTensor Transposed(StoredTensor matrix);

// For a tensor in which each run of `run` rows has its two halves interleaved. `run` is even.
StoredTensor Deinterleaved(StoredTensor tensor, uint64_t run);

// Gives each expert's matrices a name of their own, such as "mlp.experts.3.up_proj.weight", where a
// layer's are stacked in "mlp.experts.up_proj" or with the gates in "mlp.experts.gate_up_proj". It
// leaves a tensor that makes no sense as it is, to be refused by name.
Checkpoint Unstacked(const Checkpoint& stored);

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_TENSOR_VIEWS_H_
