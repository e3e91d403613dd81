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

// Whether it is in panels. Others are stored as they come.
bool IsPacked(const berth_tensor& tensor) {
  // A convolution's weights may be bytes.
  return (tensor.rank == 2 && tensor.type == BERTH_TYPE_I8) ||
         ((tensor.rank == 2 || tensor.rank == 3) && FindElementType(tensor.type)->holds_weights);
}

uint64_t PitchOf(const berth_tensor& tensor) {
  return PackedRowBytes(tensor.type, Blocks(tensor.type, RowLength(tensor)));
}

uint64_t HeightOf(const berth_tensor& tensor) { return tensor.dimensions[tensor.rank - 2]; }

// Each matrix has whole panels, and starts at a multiple of the alignment.
uint64_t PanelOffset(const berth_tensor& tensor, uint64_t row) {
  const uint64_t height = HeightOf(tensor);
  const uint64_t matrix =
      RoundUp(RoundUp(height, uint64_t{kPanelRows}) * PitchOf(tensor), kAlignment);
  return row / height * matrix + row % height / kPanelRows * kPanelRows * PitchOf(tensor);
}

void PackBlock(uint32_t type, const Levels& levels, uint32_t blocks, uint32_t block,
               std::byte* row) {
  const uint32_t units = BlockUnits(type);
  const uint32_t bits = HighBits(type);
  std::array<uint32_t, 64> quads;
  std::memcpy(quads.data(), levels.levels.data(), 16 * units);
  for (uint32_t& quad : std::span(quads).first(4 * units)) quad ^= LevelOffset(type) * kEachByte;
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
  return IsPacked(parameter) ? PanelOffset(parameter, RowCount(parameter)) : TensorBytes(parameter);
}

uint64_t KvPageBytes(const berth_tensor& page) { return 2 * StatePageBytes(page); }

uint64_t StatePageBytes(const berth_tensor& page) {
  return RowCount(page) * Whole(RowLength(page), 4) * KvQuadBytes(page.type);
}

RowRange RangeOfRows(const berth_tensor& parameter, uint64_t first_row, uint64_t row_count) {
  if (!IsPacked(parameter) || row_count == 0)
    return {IsPacked(parameter) ? 0 : first_row * RowBytes(parameter),
            row_count * RowBytes(parameter), 0};
  const uint64_t panel_bytes = kPanelRows * PitchOf(parameter);
  const uint64_t start = PanelOffset(parameter, first_row);
  return {start, PanelOffset(parameter, first_row + row_count - 1) + panel_bytes - start,
          first_row % HeightOf(parameter) % kPanelRows > 0 ? panel_bytes : 0};
}

void PackRows(const berth_tensor& parameter, uint64_t first_row, Bytes rows, MutableBytes packed) {
  if (!IsPacked(parameter)) return (void)std::ranges::copy(rows, packed.begin());
  const size_t row_bytes = RowBytes(parameter);
  const uint32_t type = parameter.type;
  const uint32_t blocks = Blocks(type, RowLength(parameter));
  const uint64_t start = PanelOffset(parameter, first_row);
  std::vector<std::byte> planes(PitchOf(parameter));
  for (uint64_t row = first_row; !rows.empty(); ++row, rows = rows.subspan(row_bytes)) {
    if (!IsQuantized(type)) std::ranges::copy(rows.first(row_bytes), planes.begin());
    for (uint32_t block = 0; IsQuantized(type) && block < blocks; ++block) {
      Levels levels;
      levels.Read(type, &rows[row_bytes / blocks * block]);
      PackBlock(type, levels, blocks, block, planes.data());
    }
    std::byte* to =
        &packed[PanelOffset(parameter, row) - start + row % HeightOf(parameter) % kPanelRows * 16];
    for (size_t at = 0; at < planes.size(); at += 16)
      std::memcpy(to + at * kPanelRows, &planes[at], 16);
  }
}

}  // namespace berth::gpu
