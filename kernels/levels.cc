#include "kernels/levels.h"

#include <algorithm>
#include <cstring>

#include "hwy/base.h"

namespace berth {
namespace {

using Byte = uint8_t;

// Bytes whose low halves are `count` levels, and whose high halves are the next `count`.
void ReadHalves(const Byte* __restrict from, size_t count, Byte* __restrict levels) {
  for (size_t i = 0; i < count; ++i) {
    levels[i] = from[i] & 15;
    levels[i + count] = from[i] >> 4;
  }
}

void ReadSmallBlock(const LevelFormat& format, const Byte* from, Levels& block) {
  const size_t factor_bytes = format.offset == 0 ? 4 : 2;
  std::memcpy(block.factors.data(), from, factor_bytes);
  from += factor_bytes;
  if (format.bits == 8) {
    for (size_t i = 0; i < 32; ++i) block.levels[i] = from[i] ^ 0x80;
    return;
  }
  ReadHalves(from + (format.bits == 5 ? 4 : 0), 16, block.levels.data());
  if (format.bits == 4) return;
  for (size_t i = 0; i < 4; ++i) {
    // Copies the byte eight times, keeps one bit of each copy, and moves that to bit 4.
    const uint64_t own = (from[i] * 0x0101010101010101U) & 0x8040201008040201U;
    uint64_t eight = 0;
    std::memcpy(&eight, &block.levels[8 * i], 8);
    eight |= ((own + 0x7F7F7F7F7F7F7F7FU) >> 3) & 0x1010101010101010U;
    std::memcpy(&block.levels[8 * i], &eight, 8);
  }
}

// Two factors, 12 bytes of six-bit scales and minimums, any fifth bits, and the four low ones.
void ReadBlockWithMinimums(size_t bits, const Byte* __restrict from, Levels& block) {
  std::memcpy(block.factors.data(), from, 4);
  block.factors[1] ^= 0x8000;  // These types subtract it.
  const Byte* packed = from + 4;
  for (size_t i = 0; i < 4; ++i) {
    block.runs[i] = static_cast<int8_t>(packed[i] & 63);
    block.runs[i + 4] = static_cast<int8_t>((packed[i + 8] & 15) | (packed[i] >> 6 << 4));
    block.runs[i + 8] = static_cast<int8_t>(packed[i + 4] & 63);
    block.runs[i + 12] = static_cast<int8_t>((packed[i + 8] >> 4) | (packed[i + 4] >> 6 << 4));
  }
  const Byte* fifth = from + 16;
  const Byte* low = fifth + (bits == 5 ? 32 : 0);
  for (size_t i = 0; i < 4; ++i) ReadHalves(low + 32 * i, 32, &block.levels[64 * i]);
  for (size_t run = 0; run < 8 && bits == 5; ++run) {
    for (size_t i = 0; i < 32; ++i) block.levels[32 * run + i] |= (fifth[i] >> run & 1) << 4;
  }
}

// The four low bits, the two high ones, the runs' scales, and the block's.
void ReadSixBitBlock(const Byte* __restrict from, Levels& block) {
  for (size_t half = 0; half < 2; ++half) {
    Byte* levels = &block.levels[128 * half];
    ReadHalves(from + 64 * half, 64, levels);
    const Byte* high = from + 128 + 32 * half;
    for (size_t quarter = 0; quarter < 4; ++quarter) {
      for (size_t i = 0; i < 32; ++i) levels[32 * quarter + i] |= (high[i] >> 2 * quarter & 3) << 4;
    }
  }
  std::memcpy(block.runs.data(), from + 192, 16);
  std::memcpy(block.factors.data(), from + 208, 2);
}

float FromHalf(uint16_t bits) { return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits)); }

}  // namespace

void Levels::Read(uint32_t type, const std::byte* stored) {
  const LevelFormat format = LevelFormatOf(type);
  const auto* from = reinterpret_cast<const Byte*>(stored);
  if (format.length == 32) return ReadSmallBlock(format, from, *this);
  format.bits == 6 ? ReadSixBitBlock(from, *this) : ReadBlockWithMinimums(format.bits, from, *this);
}

void Levels::Decode(const LevelFormat& format, std::span<float> out) const {
  const auto of_run = [&](size_t index) {
    return format.length == 32 ? 1.0F : static_cast<float>(runs[index]);
  };
  for (size_t run = 0, i = 0; i < out.size(); ++run) {
    const float scale = FromHalf(factors[0]) * of_run(run);
    const float minimum = format.offset == 0 ? FromHalf(factors[1]) * of_run(8 + run) : 0;
    for (const size_t end = std::min(i + format.run_length, out.size()); i < end; ++i)
      out[i] = scale * static_cast<float>(levels[i] - format.offset) + minimum;
  }
}

}  // namespace berth
