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

// Goes through a range of memory in steps, of which there is one for each word of a tile.
struct Fetcher {
  HWY_INLINE void Step() {
    __builtin_prefetch(next, /*rw=*/0, /*locality=*/2);
    next += step;
  }

  const std::byte* next;
  size_t step;
};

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

// Turns the sums of one vector of columns into results.
template <uint32_t kType>
class Finisher {
 public:
  HWY_INLINE Finisher(const PanelProduct& product, size_t column, size_t count)
      : bias_(product.bias != nullptr ? LoadUpTo(product.bias + column, count) : hn::Zero(kFloats)),
        least_(All(product.least)),
        most_(All(product.most)),
        result_step_(product.result_step) {
    if constexpr (kType == BERTH_TYPE_I8) {
      scales_ = hn::Mul(LoadUpTo(product.scales + column, count), All(product.step));
      // Past the last total come the weights, so a whole vector can be read.
      offsets_ =
          hn::Mul(hn::LoadU(kInts, product.totals + column), hn::Set(kInts, product.zero_point));
    }
  }

  HWY_INLINE Floats WithBias(Floats sums) const {
    if constexpr (kType == BERTH_TYPE_I8)
      sums = hn::Mul(hn::ConvertTo(kFloats, hn::Sub(hn::BitCast(kInts, sums), offsets_)), scales_);
    return hn::Add(sums, bias_);
  }
  HWY_INLINE Floats Clipped(Floats x) const {
    if (kType != BERTH_TYPE_I8 || result_step_ == 0) return Clip(x, least_, most_);
    return hn::Mul(All(result_step_),
                   Clip(hn::Round(hn::Div(x, All(result_step_))), least_, most_));
  }

 private:
  Floats bias_;
  Floats least_;
  Floats most_;
  float result_step_;
  Floats scales_ = hn::Zero(kFloats);
  Ints offsets_ = hn::Zero(kInts);
};

// For a product with an activation, or of which only some columns are stored.
template <uint32_t kType>
HWY_NOINLINE void StorePart(const PanelProduct& product, const float* sums, size_t first_row,
                            size_t rows) {
  for (size_t column = product.first_column; column < product.end_column; column += kLanes) {
    const size_t left = product.end_column - column;
    const Finisher<kType> finisher(product, column, left);
    for (size_t row = 0; row < rows; ++row) {
      const size_t at = (first_row + row) * product.stride + column;
      Floats result = finisher.WithBias(LoadUpTo(sums + row * kPanelRows + column, left));
      if constexpr (kType == BERTH_TYPE_F32) result = Activate(product.activation, result);
      if (product.residual != nullptr)
        result = hn::Add(result, LoadUpTo(product.residual + at, left));
      StoreUpTo(finisher.Clipped(result), product.out + at, left);
    }
  }
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.

template <uint32_t kType, size_t kRows>
HWY_INLINE void StoreTile(const PanelProduct& product, size_t first_row, Floats (&sums)[kRows][2]) {
  if (product.end_column - product.first_column < kPanelRows ||
      product.activation != BERTH_ACTIVATION_NONE) {
    HWY_ALIGN std::array<float, kRows * kPanelRows> spilled;
    HWY_UNROLL(16)
    for (size_t i = 0; i < kRows * 2; ++i)
      hn::Store(sums[i / 2][i % 2], kFloats, &spilled[i * kLanes]);
    return StorePart<kType>(product, spilled.data(), first_row, kRows);
  }
  const Finisher<kType> finishers[2] = {{product, 0, kLanes}, {product, kLanes, kLanes}};
  const size_t stride = product.stride;
  const auto at = [&](size_t i) { return (first_row + i / 2) * stride + i % 2 * kLanes; };
  HWY_UNROLL(16)
  for (size_t i = 0; i < kRows * 2; ++i)
    sums[i / 2][i % 2] = finishers[i % 2].WithBias(sums[i / 2][i % 2]);
  if (const float* residual = product.residual) {
    HWY_UNROLL(16)
    for (size_t i = 0; i < kRows * 2; ++i)
      sums[i / 2][i % 2] = hn::Add(sums[i / 2][i % 2], hn::LoadU(kFloats, residual + at(i)));
  }
  if (product.least > -INFINITY || product.most < INFINITY) {
    HWY_UNROLL(16)
    for (size_t i = 0; i < kRows * 2; ++i)
      sums[i / 2][i % 2] = finishers[0].Clipped(sums[i / 2][i % 2]);
  }
  float* out = product.out;
  HWY_UNROLL(16)
  for (size_t i = 0; i < kRows * 2; ++i) hn::StoreU(sums[i / 2][i % 2], kFloats, out + at(i));
}

// Adds the products of the rows' words from byte `at` to byte `end`, and moves `panel` past them.
template <uint32_t kType, size_t kRows>
HWY_INLINE void AddWords(const std::array<const std::byte*, kRows>& rows, size_t at, size_t end,
                         const float*& panel, Fetcher& ahead, Floats (&sums)[kRows][2]) {
  HWY_UNROLL(1)
  for (; at < end; at += sizeof(float), panel += kPanelRows) {
    const Floats low = hn::Load(kFloats, panel);
    const Floats high = hn::Load(kFloats, panel + kLanes);
    ahead.Step();
    HWY_UNROLL(8)
    for (size_t row = 0; row < kRows; ++row) {
      float word = 0;
      std::memcpy(&word, rows[row] + at, sizeof(word));
      sums[row][0] = AddProducts<kType>(All(word), low, sums[row][0]);
      sums[row][1] = AddProducts<kType>(All(word), high, sums[row][1]);
    }
  }
}

template <uint32_t kType, size_t kRows>
HWY_NOINLINE void MultiplyTile(const PanelProduct& product, size_t first_row, Fetcher ahead) {
  // In one long f32 sum, rounding would grow with its length. So runs are summed on their own.
  constexpr size_t kRunBytes = 64 * sizeof(float);
  Floats totals[kRows][2];
  HWY_UNROLL(16)
  for (size_t i = 0; i < kRows * 2; ++i) totals[i / 2][i % 2] = hn::Zero(kFloats);
  const auto* panel = reinterpret_cast<const float*>(product.panel);
  const size_t end = product.source_offset + product.words * sizeof(float);
  for (size_t segment = 0; segment < product.segments; ++segment) {
    std::array<const std::byte*, kRows> rows;
    HWY_UNROLL(8)
    for (size_t row = 0; row < kRows; ++row)
      rows[row] = product.sources[segment * product.rows + first_row + row];
    if constexpr (kType != BERTH_TYPE_F32) {
      AddWords<kType>(rows, product.source_offset, end, panel, ahead, totals);
      continue;
    }
    for (size_t at = product.source_offset; at < end; at += kRunBytes) {
      // The totals wait in memory. GCC would keep them in registers, and spill the weights.
      asm volatile("" : "+m"(totals));
      Floats sums[kRows][2];
      HWY_UNROLL(16)
      for (size_t i = 0; i < kRows * 2; ++i) sums[i / 2][i % 2] = hn::Zero(kFloats);
      AddWords<kType>(rows, at, std::min(at + kRunBytes, end), panel, ahead, sums);
      asm volatile("" : "+m"(totals));
      HWY_UNROLL(16)
      for (size_t i = 0; i < kRows * 2; ++i)
        totals[i / 2][i % 2] = hn::Add(totals[i / 2][i % 2], sums[i / 2][i % 2]);
    }
  }
  StoreTile<kType>(product, first_row, totals);
}

// NOLINTEND(modernize-avoid-c-arrays)

template <uint32_t kType>
void MultiplyTiles(const PanelProduct& product) {
  const size_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  // The tiles take turns at the ranges that are to be fetched.
  size_t ranges = 0;
  while (ranges < std::min(product.ahead.size(), tiles) && !product.ahead[ranges].empty()) ++ranges;
  const size_t words = product.segments * product.words;
  std::array<Fetcher, 3> fetchers = {{{product.panel, 0}}};
  for (size_t i = 0; i < ranges; ++i) {
    const size_t steps = (tiles - i + ranges - 1) / ranges * words;
    fetchers[i] = {product.ahead[i].data(), (product.ahead[i].size() + steps - 1) / steps};
  }
  // The tiles are about equal, since one of few rows would wait for its own sums.
  const size_t least_rows = product.rows / tiles;
  const size_t longer_tiles = product.rows % tiles;
  for (size_t tile = 0, first_row = 0, turn = 0; tile < tiles; ++tile) {
    const size_t rows = least_rows + (tile < longer_tiles ? 1 : 0);
    for (size_t row = first_row; row < first_row + rows; ++row) {
      for (size_t column = 0; column < kPanelRows; column += 64 / sizeof(float)) {
        __builtin_prefetch(product.out + row * product.stride + column, /*rw=*/1);
        if (product.residual != nullptr)
          __builtin_prefetch(product.residual + row * product.stride + column);
      }
    }
    WithConstant<kTileRows>(rows, [&](auto count) HWY_ATTR {
      MultiplyTile<kType, count()>(product, first_row, fetchers[turn]);
    });
    first_row += rows;
    fetchers[turn].next += fetchers[turn].step * words;
    if (++turn >= ranges) turn = 0;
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
