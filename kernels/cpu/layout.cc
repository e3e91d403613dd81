#include "kernels/cpu/layout.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/encoding.h"
#include "kernels/tensor.h"

namespace berth::cpu {
namespace {

// Of every instruction set, so that sizes do not depend on the host.
constexpr size_t kMostPanelRows = 32;

// A row's part of a block as the calbin stores it: the scale, then the words.
using StoredBlock = std::array<std::byte, sizeof(Q8Block)>;

bool IsPackedMatrix(const berth_tensor& tensor) {
  return tensor.rank == 2 && FindElementType(tensor.type)->holds_weights;
}

// Moves a row's blocks between the stored layout and the packed one.
class PanelCodec {
 public:
  explicit PanelCodec(const berth_tensor& matrix)
      : format_(BlockFormatOf(matrix.type)),
        blocks_(DivideRoundingUp<size_t>(RowLength(matrix), format_.elements)) {
    const InstructionSet instructions = CurrentInstructionSet();
    panel_rows_ = instructions.panel_rows;
    flip_ = instructions.unsigned_q8 && matrix.type == BERTH_TYPE_Q8_0 ? 0x80808080 : 0;
  }

  const BlockFormat& format() const { return format_; }
  size_t blocks() const { return blocks_; }

  void Pack(const std::byte* stored, size_t row, size_t block, std::byte* packed) const {
    const Place place = Locate(row, block);
    if (format_.scale_bytes > 0) std::memcpy(packed + place.scale, stored, sizeof(uint16_t));
    CopyWords(stored + format_.scale_bytes, kWordBytes, packed + place.words, WordStride());
  }

  void Unpack(const std::byte* packed, size_t row, size_t block, std::byte* stored) const {
    const Place place = Locate(row, block);
    if (format_.scale_bytes > 0) std::memcpy(stored, packed + place.scale, sizeof(uint16_t));
    CopyWords(packed + place.words, WordStride(), stored + format_.scale_bytes, kWordBytes);
  }

 private:
  struct Place {
    size_t words;
    size_t scale;
  };

  size_t WordStride() const { return panel_rows_ * kWordBytes; }

  Place Locate(size_t row, size_t block) const {
    const size_t lane = row & (panel_rows_ - 1);
    const size_t start = ((row - lane) * blocks_ + block * panel_rows_) * format_.bytes();
    return {.words = start + lane * kWordBytes,
            .scale = start + format_.words * WordStride() + lane * format_.scale_bytes};
  }

  void CopyWords(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride) const {
    const uint32_t flip = flip_;
    for (size_t i = format_.words; i > 0; --i, from += from_stride, to += to_stride) {
      uint32_t word = 0;
      std::memcpy(&word, from, kWordBytes);
      word ^= flip;
      std::memcpy(to, &word, kWordBytes);
    }
  }

  BlockFormat format_;
  size_t blocks_;
  size_t panel_rows_;  // A power of two.
  uint32_t flip_;
};

}  // namespace

uint64_t PackedBytes(const berth_tensor& parameter) {
  if (!IsPackedMatrix(parameter)) return TensorBytes(parameter);
  const PanelCodec codec(parameter);
  return RoundUp(RowCount(parameter), kMostPanelRows) * codec.blocks() * codec.format().bytes();
}

void PackRows(const berth_tensor& parameter, uint64_t first_row, uint64_t row_count,
              const std::byte* rows, std::byte* packed) {
  const size_t row_bytes = RowBytes(parameter);
  if (!IsPackedMatrix(parameter)) {
    std::copy_n(rows, row_count * row_bytes, packed + first_row * row_bytes);
    return;
  }
  const PanelCodec codec(parameter);
  const size_t block_bytes = codec.format().bytes();
  const size_t whole_blocks = row_bytes / block_bytes;
  for (size_t row = first_row; row < first_row + row_count; ++row, rows += row_bytes) {
    for (size_t block = 0; block < whole_blocks; ++block) {
      codec.Pack(rows + block * block_bytes, row, block, packed);
    }
    if (whole_blocks < codec.blocks()) {
      StoredBlock last{};
      std::copy(rows + whole_blocks * block_bytes, rows + row_bytes, last.begin());
      codec.Pack(last.data(), row, whole_blocks, packed);
    }
  }
}

void UnpackRow(const berth_tensor& matrix, const std::byte* packed, uint64_t row,
               std::span<float> out) {
  const PanelCodec codec(matrix);
  for (size_t block = 0; block < codec.blocks(); ++block) {
    StoredBlock stored;
    codec.Unpack(packed, row, block, stored.data());
    const size_t first = block * codec.format().elements;
    DecodeRow(matrix.type, stored.data(),
              out.subspan(first, std::min(codec.format().elements, out.size() - first)));
  }
}

KvLayout::KvLayout(const berth_tensor& page)
    : key_stride(RoundUp<size_t>(page.dimensions[0], kKeyPadding)),
      value_stride(RoundUp<size_t>(page.dimensions[2], kValuePadding)),
      keys_size(key_stride * page.dimensions[2]),
      group_size(keys_size + value_stride * page.dimensions[0]),
      page_size(group_size * page.dimensions[1]) {}

uint64_t KvPageBytes(const berth_tensor& page) {
  return KvLayout(page).page_size * FindElementType(page.type)->block_bytes;
}

}  // namespace berth::cpu
