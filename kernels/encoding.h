// Converts rows between float and the stored element types.

#ifndef BERTH_KERNELS_ENCODING_H_
#define BERTH_KERNELS_ENCODING_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace berth {

inline constexpr size_t kBlockLength = 32;
inline constexpr float kLargestHalf = 65504;

struct Q8Block {
  uint16_t scale;
  std::array<int8_t, kBlockLength> values;
};
static_assert(sizeof(Q8Block) == 34);

struct Q4Block {
  uint16_t scale;
  std::array<uint8_t, kBlockLength / 2> pairs;
};
static_assert(sizeof(Q4Block) == 18);

// Whether a known type is f32, f16, bf16, q8 or q4. The other weight types come only from GGUF.
bool CanEncode(uint32_t type);

// The stored side has RowBytes() bytes, at any alignment. Values to be quantized must be finite.
void EncodeRow(uint32_t type, std::span<const float> values, std::byte* stored);
void DecodeRow(uint32_t type, const std::byte* stored, std::span<float> values);

}  // namespace berth

#endif  // BERTH_KERNELS_ENCODING_H_
