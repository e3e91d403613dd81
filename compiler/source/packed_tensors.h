// The types that models are published in, and that no driver has. Each becomes a view in a type
// that holds its values exactly: FP8 and whole numbers in F32, and MXFP4 in Q5_0.
//
// A tensor whose scales are missing or do not fit keeps the type 0, and is refused when it is used.

#ifndef BERTH_COMPILER_SOURCE_PACKED_TENSORS_H_
#define BERTH_COMPILER_SOURCE_PACKED_TENSORS_H_

#include <array>

#include "compiler/source/checkpoint.h"

namespace berth {

// The bytes of 32 elements in GGUF's MXFP4.
inline constexpr uint64_t kMxfp4BlockBytes = 17;

// For safetensors. It takes the scales out of the checkpoint. One FP8 scale is for a block of
// `fp8_block` rows and columns.
Checkpoint Unpacked(Checkpoint stored, std::array<uint64_t, 2> fp8_block);

// For one tensor of a GGUF file.
StoredTensor UnpackedGguf(StoredTensor tensor);

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_PACKED_TENSORS_H_
