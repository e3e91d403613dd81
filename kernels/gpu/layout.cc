#include "kernels/gpu/layout.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "kernels/gpu/shared.h"
#include "kernels/levels.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

constexpr uint32_t kEachByte = 0x01010101;

bool IsPacked(const berth_tensor& tensor) {
  return (tensor.rank == 2 || tensor.rank == 3) && FindElementType(tensor.type)->holds_weights;
}

uint64_t PitchOf(const berth_tensor& tensor) {
  // A convolution's weights come in units of 16 too.
  if (tensor.rank == 2 && tensor.type == BERTH_TYPE_I8)
    return RoundUp(RowBytes(tensor), uint64_t{16});
  return IsPacked(tensor) ? PackedRowBytes(tensor.type, Blocks(tensor.type, RowLength(tensor)))
                          : RowBytes(tensor);
}

// Each matrix starts at a multiple of the alignment.
uint64_t OffsetOf(const berth_tensor& tensor, uint64_t row) {
  if (tensor.rank != 3 || !IsPacked(tensor)) return row * PitchOf(tensor);
  const uint64_t height = tensor.dimensions[1];
  return row / height * RoundUp(height * PitchOf(tensor), kAlignment) +
         row % height * PitchOf(tensor);
}

void PackBlock(uint32_t type, const Levels& levels, uint32_t blocks, uint32_t block,
               std::byte* row) {
  const uint32_t units = BlockUnits(type);
  const uint32_t bits = HighBits(type);
  std::array<uint32_t, 64> quads;
  std::memcpy(quads.data(), levels.levels.data(), 16 * units);
  std::array<uint32_t, 32> low;
  std::array<uint32_t, 16> high{};
  for (uint32_t i = 0; i < 2 * units && type != kQ8; ++i) {
    const uint32_t* quad = &quads[i / 2 * 4 + i % 2];
    low[i] = (quad[0] & 15 * kEachByte) | (quad[2] & 15 * kEachByte) << 4;
  }
  for (uint32_t i = 0; i < 4 * units && bits > 0; ++i)
    high[i * bits / 8] |= (quads[i] >> 4 & 3 * kEachByte) << (i * bits % 8);

  const auto place = [&](uint32_t plane, const void* part, size_t bytes) {
    std::memcpy(row + plane + block * bytes, part, bytes);
  };
  place(0, type == kQ8 ? quads.data() : low.data(), units * UnitBytes(type));
  place(HighPlane(type, blocks), high.data(), 2 * units * bits);
  place(RunPlane(type, blocks), levels.runs.data(), units == 16 ? 16 : 0);
  place(FactorPlane(type, blocks), levels.factors.data(), FactorBytes(type));
}

}  // namespace

uint64_t PackedBytes(const berth_tensor& parameter) {
  return OffsetOf(parameter, RowCount(parameter));
}

uint64_t KvPageBytes(const berth_tensor& page) { return 2 * StatePageBytes(page); }

uint64_t StatePageBytes(const berth_tensor& page) {
  return RowCount(page) * Whole(RowLength(page), 4) * KvQuadBytes(page.type);
}

uint64_t PackRows(const berth_tensor& parameter, uint64_t first_row, Bytes rows,
                  std::vector<std::byte>& packed) {
  const size_t row_bytes = RowBytes(parameter);
  const uint64_t end_row = first_row + rows.size() / row_bytes;
  const uint64_t start = OffsetOf(parameter, first_row);
  packed.assign(OffsetOf(parameter, end_row) - start, std::byte{0});
  const uint32_t type = parameter.type;
  const uint32_t blocks = Blocks(type, RowLength(parameter));
  for (uint64_t row = first_row; row < end_row; ++row, rows = rows.subspan(row_bytes)) {
    std::byte* to = &packed[OffsetOf(parameter, row) - start];
    if (!IsPacked(parameter) || !IsQuantized(type)) {
      std::ranges::copy(rows.first(row_bytes), to);
      continue;
    }
    for (uint32_t block = 0; block < blocks; ++block) {
      Levels levels;
      levels.Read(type, &rows[row_bytes / blocks * block]);
      PackBlock(type, levels, blocks, block, to);
    }
  }
  return start;
}

}  // namespace berth::gpu
