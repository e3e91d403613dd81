// How the CPU kernels store parameters and KV pages.
//
// A vector is stored as it is. A matrix is cut into panels of rows, and a panel
// into blocks along the rows. A block holds its 4-byte words one after another,
// each for all of the panel's rows, and then each row's f16 scale if the type has
// one. A vector load so yields one word of many rows: sums run down the lanes,
// never across them, and a panel is read in a single stream. The words of f16
// have 2 bytes. Those of the types that come only from GGUF are in level_words.h.
// A row of i8 has blocks of one word, after a word that holds the sum of its elements.

#ifndef BERTH_KERNELS_CPU_LAYOUT_H_
#define BERTH_KERNELS_CPU_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "abi/berth_driver.h"
#include "base/arithmetic.h"
#include "kernels/cpu/level_words.h"
#include "kernels/encoding.h"
#include "kernels/tensor.h"

namespace berth::cpu {

inline constexpr size_t kWordBytes = 4;
// Of every instruction set. Matrices are padded to it, so that sizes do not depend on the host.
inline constexpr size_t kMostPanelRows = 32;

// One row's part of a block.
struct BlockFormat {
  size_t elements;
  size_t words;
  size_t scale_bytes;

  constexpr size_t bytes() const { return words * kWordBytes + scale_bytes; }
};

// `type` must hold weights, or be i8.
constexpr BlockFormat BlockFormatOf(uint32_t type) {
  switch (type) {
    case BERTH_TYPE_Q8_0:
      return {.elements = 32, .words = 8, .scale_bytes = 2};
    case BERTH_TYPE_Q4_0:
      return {.elements = 32, .words = 4, .scale_bytes = 2};
    case BERTH_TYPE_F16:
    case BERTH_TYPE_BF16:
      return {.elements = 16, .words = 8, .scale_bytes = 0};
    case BERTH_TYPE_I8:
      return {.elements = 4, .words = 1, .scale_bytes = 0};
    case BERTH_TYPE_F32:
      return {.elements = 8, .words = 8, .scale_bytes = 0};
    default:
      const LevelWords words(type);
      return {words.format.length, words.count, words.format.offset != 0 ? 2U : 0U};
  }
}

uint64_t PackedBytes(const berth_tensor& parameter);
// What each row of a matrix adds to its panel.
uint64_t PackedRowBytes(const berth_tensor& matrix);

// Stores rows of a parameter. `packed` has PackedBytes() bytes that began as zeros.
void PackRows(const berth_tensor& parameter, uint64_t first_row, uint64_t row_count,
              const std::byte* rows, std::byte* packed);

// A hash of what PackRows() makes of a sample of each type, so it changes whenever the layout does.
uint64_t LayoutFingerprint();

// One row of a packed matrix.
void UnpackRow(const berth_tensor& matrix, const std::byte* packed, uint64_t row,
               std::span<float> out);

// A page holds each group's keys and then its values. Keys are transposed, so
// that a vector covers many positions; in values it covers many dimensions. All
// figures count elements, which for q8 are bytes. There, the keys and the values are each followed
// by their f16 scales, as a row of all positions for each block of dimensions.
struct KvLayout {
  // Rows are padded to whole tiles of the widest instruction set.
  static constexpr size_t kKeyPadding = 64;
  static constexpr size_t kValuePadding = 16;

  explicit KvLayout(const berth_tensor& page);

  size_t KeysAt(size_t page, size_t group) const { return page * page_size + group * group_size; }
  size_t ValuesAt(size_t page, size_t group) const {
    return KeysAt(page, group) + keys_size + scales_size;
  }
  // From the start of the scales.
  size_t ScaleAt(size_t dimension, size_t slot) const {
    return (dimension / kBlockLength * key_stride + slot) * sizeof(uint16_t);
  }

  size_t key_stride;    // From one dimension to the next.
  size_t value_stride;  // From one position to the next.
  size_t keys_size;
  size_t values_size;
  size_t scales_size;  // Of the keys, and likewise of the values.
  size_t group_size;
  size_t page_size;
};

uint64_t KvPageBytes(const berth_tensor& page);

// A page of BERTH_SPACE_STATE is row-major, with its rows padded to whole vectors. These two count
// elements.
inline size_t StateStride(const berth_tensor& page) {
  return RoundUp<size_t>(RowLength(page), KvLayout::kValuePadding);
}
inline size_t StatePageSize(const berth_tensor& page) { return RowCount(page) * StateStride(page); }

uint64_t StatePageBytes(const berth_tensor& page);

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_LAYOUT_H_
