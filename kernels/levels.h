// Every quantized type in one form, from which decoders and drivers' own layouts start.

#ifndef BERTH_KERNELS_LEVELS_H_
#define BERTH_KERNELS_LEVELS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "abi/berth_driver.h"

namespace berth {

// An element is scale * run scale * (level - offset) + minimum * run minimum. A block of 32 is one
// run, whose scale and minimum are 1.
struct LevelFormat {
  size_t bits = 0;  // 0 for a type that is not quantized.
  size_t length = 0;
  size_t run_length = 0;
  int offset = 0;  // A type without one has minimums.
};

constexpr LevelFormat LevelFormatOf(uint32_t type) {
  switch (type) {
    case BERTH_TYPE_Q8_0:
      return {8, 32, 32, 128};
    case BERTH_TYPE_Q4_0:
      return {4, 32, 32, 8};
    case BERTH_TYPE_Q4_1:
      return {4, 32, 32, 0};
    case BERTH_TYPE_Q5_0:
      return {5, 32, 32, 16};
    case BERTH_TYPE_Q5_1:
      return {5, 32, 32, 0};
    case BERTH_TYPE_Q4_K:
      return {4, 256, 32, 0};
    case BERTH_TYPE_Q5_K:
      return {5, 256, 32, 0};
    case BERTH_TYPE_Q6_K:
      return {6, 256, 16, 32};
    default:
      return {};
  }
}

// One block. Only what its format has is filled in.
struct Levels {
  // `stored` is a block as GGUF has it, at any alignment.
  void Read(uint32_t type, const std::byte* stored);
  // The first `out.size()` elements.
  void Decode(const LevelFormat& format, std::span<float> out) const;

  std::array<uint16_t, 2> factors;  // The scale and the minimum, as f16.
  // Of a block of 256: sixteen scales; or eight, and then eight minimums.
  std::array<int8_t, 16> runs;
  std::array<uint8_t, 256> levels;
};

}  // namespace berth

#endif  // BERTH_KERNELS_LEVELS_H_
