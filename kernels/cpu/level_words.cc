#include "kernels/cpu/level_words.h"

#include <cstring>

namespace berth::cpu {
namespace {

using Words = std::array<uint32_t, 64>;
constexpr uint32_t kEachByte = 0x01010101;

}  // namespace

void LevelWords::Write(const Levels& block, std::byte* out) const {
  const size_t extra = format.bits - 4;
  Words quads;
  Words words;
  std::memcpy(quads.data(), block.levels.data(), format.length);
  for (size_t group = 0; group < format.length / 32; ++group) {
    const uint32_t* quad = &quads[8 * group];
    for (size_t i = 0; i < 4; ++i)
      words[4 * group + i] = (quad[i] & 15 * kEachByte) | (quad[i + 4] & 15 * kEachByte) << 4;
    for (size_t word = 0; word < extra; ++word) {
      uint32_t bits = 0;
      for (size_t at = 0; at < 8; at += extra) bits |= (*quad++ >> 4 & 3 * kEachByte) << at;
      words[high + extra * group + word] = bits;
    }
  }
  std::memcpy(&words[runs], block.runs.data(), 4 * (factors - runs));
  std::memcpy(&words[factors], block.factors.data(), 4 * (count - factors));
  const size_t scale_bytes = format.offset != 0 ? 2 : 0;
  std::memcpy(out, block.factors.data(), scale_bytes);
  std::memcpy(out + scale_bytes, words.data(), 4 * count);
}

void LevelWords::Read(const std::byte* in, Levels& block) const {
  const size_t extra = format.bits - 4;
  const size_t scale_bytes = format.offset != 0 ? 2 : 0;
  Words words{};
  std::memcpy(block.factors.data(), in, scale_bytes);
  std::memcpy(words.data(), in + scale_bytes, 4 * count);
  std::memcpy(block.runs.data(), &words[runs], 4 * (factors - runs));
  std::memcpy(block.factors.data(), &words[factors], 4 * (count - factors));
  for (size_t i = 0; i < format.length / 4; ++i) {
    const uint32_t low = words[i / 8 * 4 + i % 4] >> (i % 8 / 4 * 4) & 15 * kEachByte;
    const uint32_t top =
        words[high + i * extra / 8] >> (i * extra % 8) & ((1 << extra) - 1) * kEachByte;
    const uint32_t quad = low | top << 4;
    std::memcpy(&block.levels[4 * i], &quad, 4);
  }
}

}  // namespace berth::cpu
