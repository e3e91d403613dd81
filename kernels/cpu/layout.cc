#include "kernels/cpu/layout.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/hash.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/encoding.h"
#include "kernels/tensor.h"

namespace berth::cpu {
namespace {

// A row's part of a block, in one piece: any scale, then the words.
using FlatBlock = std::array<std::byte, 256>;

bool IsPacked(const berth_tensor& tensor) {
  if (tensor.type == BERTH_TYPE_I8) return tensor.rank == 2;
  return (tensor.rank == 2 || tensor.rank == 3) && FindElementType(tensor.type)->holds_weights;
}

size_t BlocksOf(const berth_tensor& matrix) {
  return DivideRoundingUp<size_t>(RowLength(matrix), BlockFormatOf(matrix.type).elements) +
         (matrix.type == BERTH_TYPE_I8 ? 1 : 0);
}

// Moves a row's blocks between the flat layout and the packed one.
class PanelCodec {
 public:
  explicit PanelCodec(const berth_tensor& tensor)
      : format_(BlockFormatOf(tensor.type)),
        blocks_(BlocksOf(tensor)),
        has_halves_(tensor.type == BERTH_TYPE_F16) {
    const InstructionSet instructions = CurrentInstructionSet();
    panel_rows_ = instructions.panel_rows;
    flip_ = instructions.unsigned_q8 && tensor.type == BERTH_TYPE_Q8_0 ? 0x80808080 : 0;
  }

  const BlockFormat& format() const { return format_; }
  size_t blocks() const { return blocks_; }
  uint64_t MatrixBytes(uint64_t rows) const {
    return RoundUp(rows, kMostPanelRows) * blocks_ * format_.bytes();
  }

  void Pack(const std::byte* flat, size_t row, size_t block, std::byte* packed) const {
    const Place place = Locate(row, block);
    if (format_.scale_bytes > 0) std::memcpy(packed + place.scale, flat, sizeof(uint16_t));
    CopyWords(flat + format_.scale_bytes, 1, packed + place.words, panel_rows_);
  }

  void Unpack(const std::byte* packed, size_t row, size_t block, std::byte* flat) const {
    const Place place = Locate(row, block);
    if (format_.scale_bytes > 0) std::memcpy(flat, packed + place.scale, sizeof(uint16_t));
    CopyWords(packed + place.words, panel_rows_, flat + format_.scale_bytes, 1);
  }

 private:
  struct Place {
    size_t words;
    size_t scale;
  };

  Place Locate(size_t row, size_t block) const {
    const size_t lane = row & (panel_rows_ - 1);
    const size_t start = ((row - lane) * blocks_ + block * panel_rows_) * format_.bytes();
    return {.words = start + lane * (has_halves_ ? 2 : kWordBytes),
            .scale = start + format_.words * panel_rows_ * kWordBytes + lane * format_.scale_bytes};
  }

  // The steps count words.
  template <typename Word>
  void Copy(const std::byte* from, size_t from_step, std::byte* to, size_t to_step) const {
    const auto flip = static_cast<Word>(flip_);
    const size_t count = format_.words * kWordBytes / sizeof(Word);
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
      Word word = 0;
      std::memcpy(&word, from + i * from_step * sizeof(Word), sizeof(Word));
      word ^= flip;
      std::memcpy(to + i * to_step * sizeof(Word), &word, sizeof(Word));
    }
  }

  void CopyWords(const std::byte* from, size_t from_step, std::byte* to, size_t to_step) const {
    has_halves_ ? Copy<uint16_t>(from, from_step, to, to_step)
                : Copy<uint32_t>(from, from_step, to, to_step);
  }

  BlockFormat format_;
  size_t blocks_;
  bool has_halves_;
  size_t panel_rows_;  // A power of two.
  uint32_t flip_;
};

// The calbin's own blocks are flat, but for the types of LevelWords, and a row's last one.
void PackRow(const berth_tensor& tensor, const PanelCodec codec, Bytes stored, size_t row,
             std::byte* packed) {
  size_t block = 0;
  if (tensor.type == BERTH_TYPE_I8) {
    const std::span levels = ViewAs<int8_t>(stored);
    const int32_t total = std::accumulate(levels.begin(), levels.end(), 0);
    codec.Pack(reinterpret_cast<const std::byte*>(&total), row, block++, packed);
  } else if (!CanEncode(tensor.type)) {
    const LevelWords words(tensor.type);
    for (; block < codec.blocks(); ++block) {
      Levels levels;
      FlatBlock flat;
      levels.Read(tensor.type, &stored[stored.size() / codec.blocks() * block]);
      words.Write(levels, flat.data());
      codec.Pack(flat.data(), row, block, packed);
    }
    return;
  }
  const size_t bytes = codec.format().bytes();
  for (; stored.size() >= bytes; stored = stored.subspan(bytes))
    codec.Pack(stored.data(), row, block++, packed);
  if (stored.empty()) return;
  FlatBlock last{};
  std::ranges::copy(stored, last.begin());
  codec.Pack(last.data(), row, block, packed);
}

}  // namespace

uint64_t PackedBytes(const berth_tensor& parameter) {
  if (!IsPacked(parameter)) return TensorBytes(parameter);
  const uint32_t height = parameter.dimensions[parameter.rank - 2];
  return RowCount(parameter) / height * PanelCodec(parameter).MatrixBytes(height);
}

uint64_t PackedRowBytes(const berth_tensor& matrix) {
  return BlocksOf(matrix) * BlockFormatOf(matrix.type).bytes();
}

void PackRows(const berth_tensor& parameter, uint64_t first_row, uint64_t row_count,
              const std::byte* rows, std::byte* packed) {
  const size_t row_bytes = RowBytes(parameter);
  if (!IsPacked(parameter)) {
    std::copy_n(rows, row_count * row_bytes, packed + first_row * row_bytes);
    return;
  }
  const PanelCodec codec(parameter);
  const uint32_t height = parameter.dimensions[parameter.rank - 2];
  for (size_t row = first_row; row < first_row + row_count; ++row, rows += row_bytes) {
    PackRow(parameter, codec, {rows, row_bytes}, row % height,
            packed + row / height * codec.MatrixBytes(height));
  }
}

uint64_t LayoutFingerprint() {
  Hasher hasher;
  for (const ElementType& type : ElementTypes()) {
    const berth_tensor sample = MakeTensor(type.id, {kMostPanelRows + 1, 512});
    if (!IsPacked(sample)) continue;
    std::vector<std::byte> rows(TensorBytes(sample));
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<std::byte>(i * 0x9E3779B1 >> 13);
    std::vector<std::byte> packed(PackedBytes(sample));
    PackRows(sample, 0, RowCount(sample), rows.data(), packed.data());
    hasher.Add(packed);
  }
  return hasher.Finish();
}

void UnpackRow(const berth_tensor& matrix, const std::byte* packed, uint64_t row,
               std::span<float> out) {
  const PanelCodec codec(matrix);
  const size_t skipped = matrix.type == BERTH_TYPE_I8 ? 1 : 0;
  for (size_t block = skipped; block < codec.blocks(); ++block) {
    FlatBlock flat;
    codec.Unpack(packed, row, block, flat.data());
    const size_t first = (block - skipped) * codec.format().elements;
    const std::span part =
        out.subspan(first, std::min(codec.format().elements, out.size() - first));
    if (matrix.type == BERTH_TYPE_I8) {
      std::copy_n(reinterpret_cast<const int8_t*>(flat.data()), part.size(), part.begin());
      continue;
    }
    if (CanEncode(matrix.type)) {
      DecodeRow(matrix.type, flat.data(), part);
      continue;
    }
    const LevelWords words(matrix.type);
    Levels levels;
    words.Read(flat.data(), levels);
    levels.Decode(words.format, part);
  }
}

KvLayout::KvLayout(const berth_tensor& page)
    : key_stride(RoundUp<size_t>(page.dimensions[0], kKeyPadding)),
      value_stride(RoundUp<size_t>(page.dimensions[2], kValuePadding)),
      keys_size(key_stride * page.dimensions[2]),
      values_size(value_stride * page.dimensions[0]),
      // A vector of scales may be loaded from any slot, so they end with room for one.
      scales_size(page.type == BERTH_TYPE_Q8_0
                      ? ScaleAt(RoundUp<size_t>(page.dimensions[2], kBlockLength), kKeyPadding / 2)
                      : 0),
      group_size(keys_size + values_size + 2 * scales_size),
      page_size(group_size * page.dimensions[1]) {}

uint64_t KvPageBytes(const berth_tensor& page) {
  const ElementType& type = *FindElementType(page.type);
  return KvLayout(page).page_size * (type.block_bytes / type.block_length);
}

uint64_t StatePageBytes(const berth_tensor& page) {
  return StatePageSize(page) * FindElementType(page.type)->block_bytes;
}

}  // namespace berth::cpu
