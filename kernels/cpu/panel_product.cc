#include "kernels/cpu/panel_product.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/panel_product.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

// With more rows, those that are a multiple of 4 KiB apart would not fit a set of the L1 cache.
constexpr size_t kTileRows = kHas32Registers ? kProductRows : 6;
constexpr size_t kPanelWordBytes = kPanelRows * sizeof(float);

// Adds the products of a word's elements to each lane. Sums of i8 are held as their bits.
template <uint32_t kType>
HWY_INLINE Floats AddProducts(Floats x, Floats weights, Floats sums) {
  if constexpr (kType == BERTH_TYPE_F32) {
    return hn::MulAdd(x, weights, sums);
  } else if constexpr (kType == BERTH_TYPE_I8) {
    return hn::BitCast(kFloats,
                       hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(hn::ScalableTag<uint8_t>(), x),
                                                  hn::BitCast(hn::ScalableTag<int8_t>(), weights),
                                                  hn::BitCast(kInts, sums)));
  } else {
    const hn::ScalableTag<hwy::bfloat16_t> pairs;
    const auto left = hn::BitCast(pairs, x);
    const auto right = hn::BitCast(pairs, weights);
    if constexpr (HWY_NATIVE_DOT_BF16 && HWY_ARCH_X86) {
      Floats unused = hn::Zero(kFloats);
      return hn::ReorderWidenMulAccumulate(kFloats, left, right, sums, unused);
    }
    sums = hn::MulAdd(hn::PromoteEvenTo(kFloats, left), hn::PromoteEvenTo(kFloats, right), sums);
    return hn::MulAdd(hn::PromoteOddTo(kFloats, left), hn::PromoteOddTo(kFloats, right), sums);
  }
}

// Stores the results of some rows, whose sums are one after another.
template <uint32_t kType>
HWY_INLINE void Finish(const PanelProduct& product, const float* sums, size_t first_row,
                       size_t rows) {
  const Floats least = hn::Set(kFloats, product.least);
  const Floats most = hn::Set(kFloats, product.most);
  const size_t stride = product.stride;
  for (size_t column = product.first_column; column < product.end_column; column += kLanes) {
    const size_t left = product.end_column - column;
    const Floats bias =
        product.bias != nullptr ? LoadUpTo(product.bias + column, left) : hn::Zero(kFloats);
    Floats scales = hn::Zero(kFloats);
    Ints offsets = hn::Zero(kInts);
    if constexpr (kType == BERTH_TYPE_I8) {
      scales = hn::Mul(LoadUpTo(product.scales + column, left), hn::Set(kFloats, product.step));
      // Past the last total come the weights, so a whole vector can be read.
      offsets =
          hn::Mul(hn::LoadU(kInts, product.totals + column), hn::Set(kInts, product.zero_point));
    }
    const size_t at = first_row * stride + column;
    float* out = product.out + at;
    const float* residual = product.residual != nullptr ? product.residual + at : nullptr;
    for (size_t row = 0; row < rows; ++row) {
      Floats result = hn::LoadU(kFloats, sums + row * kPanelRows + column);
      if constexpr (kType == BERTH_TYPE_I8) {
        result =
            hn::Mul(hn::ConvertTo(kFloats, hn::Sub(hn::BitCast(kInts, result), offsets)), scales);
      }
      result = hn::Add(result, bias);
      if (residual != nullptr) result = hn::Add(result, LoadUpTo(residual + row * stride, left));
      StoreUpTo(Clip(result, least, most), out + row * stride, left);
    }
  }
}

// Fetches from `ahead` on, `ahead_step` bytes for each word.
template <uint32_t kType, size_t kRows>
HWY_NOINLINE void SumTile(const PanelProduct& product, size_t first_row, const std::byte* ahead,
                          size_t ahead_step, float* out) {
  Floats sums[kRows][2];  // NOLINT(modernize-avoid-c-arrays): std::array would drop attributes.
  HWY_UNROLL(16)
  for (size_t i = 0; i < kRows * 2; ++i) sums[i / 2][i % 2] = hn::Zero(kFloats);
  const auto* panel = reinterpret_cast<const float*>(product.panel);
  const size_t end = product.source_offset + product.words * sizeof(float);
  for (size_t segment = 0; segment < product.segments; ++segment) {
    std::array<const std::byte*, kRows> rows;
    HWY_UNROLL(8)
    for (size_t row = 0; row < kRows; ++row)
      rows[row] = product.sources[segment * product.rows + first_row + row];
    HWY_UNROLL(1)
    for (size_t at = product.source_offset; at < end; at += sizeof(float)) {
      const Floats low = hn::Load(kFloats, panel);
      const Floats high = hn::Load(kFloats, panel + kLanes);
      __builtin_prefetch(ahead, /*rw=*/0, /*locality=*/2);
      panel += kPanelRows;
      ahead += ahead_step;
      HWY_UNROLL(8)
      for (size_t row = 0; row < kRows; ++row) {
        float word = 0;
        std::memcpy(&word, rows[row] + at, sizeof(word));
        const Floats x = hn::Set(kFloats, word);
        sums[row][0] = AddProducts<kType>(x, low, sums[row][0]);
        sums[row][1] = AddProducts<kType>(x, high, sums[row][1]);
      }
    }
  }
  HWY_UNROLL(16)
  for (size_t i = 0; i < kRows * 2; ++i) hn::Store(sums[i / 2][i % 2], kFloats, out + i * kLanes);
}

template <uint32_t kType>
void MultiplyTiles(const PanelProduct& product) {
  const size_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  // Each tile fetches a share of the next panel.
  const std::byte* ahead = product.next_panel != nullptr ? product.next_panel : product.panel;
  const size_t ahead_step =
      product.next_panel != nullptr ? (kPanelWordBytes + tiles - 1) / tiles : 0;
  // Finish() may read a vector's length past the last row.
  HWY_ALIGN std::array<float, kTileRows * kPanelRows + kLanes> sums;
  hn::Store(hn::Zero(kFloats), kFloats, &sums[kTileRows * kPanelRows]);
  // The tiles are about equal, since one of few rows would wait for its own sums.
  const size_t least_rows = product.rows / tiles;
  const size_t longer_tiles = product.rows % tiles;
  for (size_t tile = 0, first_row = 0; tile < tiles; ++tile) {
    const size_t rows = least_rows + (tile < longer_tiles ? 1 : 0);
    for (size_t row = first_row; row < first_row + rows; ++row) {
      for (size_t column = 0; column < kPanelRows; column += 64 / sizeof(float)) {
        __builtin_prefetch(product.out + row * product.stride + column, /*rw=*/1);
        if (product.residual != nullptr)
          __builtin_prefetch(product.residual + row * product.stride + column);
      }
    }
    WithConstant<kTileRows>(rows, [&](auto count) HWY_ATTR {
      SumTile<kType, count()>(product, first_row, ahead, ahead_step, sums.data());
    });
    Finish<kType>(product, sums.data(), first_row, rows);
    first_row += rows;
    ahead += ahead_step * product.segments * product.words;
  }
}

}  // namespace

void MultiplyPanel(const PanelProduct& product) {
  if (product.type == BERTH_TYPE_I8) return MultiplyTiles<BERTH_TYPE_I8>(product);
  if (product.type == BERTH_TYPE_BF16) return MultiplyTiles<BERTH_TYPE_BF16>(product);
  MultiplyTiles<BERTH_TYPE_F32>(product);
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(MultiplyPanel);

void Multiply(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(MultiplyPanel)(product); }

}  // namespace berth::cpu
#endif  // HWY_ONCE
