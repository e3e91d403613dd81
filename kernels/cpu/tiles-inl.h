// The innermost loops of matmul: one panel of weights times a few rows of
// activations, with the sums in registers.
//
// Each weight type has a class with:
//   kFormat      its BlockFormat
//   kTileRows    the most rows that one Multiply() takes
//   Activations  one block of one row, as Multiply() wants it
//   Prepare()    converts a row to Activations
//   Multiply()   the loop

#if defined(BERTH_KERNELS_CPU_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BERTH_KERNELS_CPU_TILES_INL_H_
#undef BERTH_KERNELS_CPU_TILES_INL_H_
#else
#define BERTH_KERNELS_CPU_TILES_INL_H_
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "hwy/highway.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kVectorBytes = kLanes * kWordBytes;

// Asks for weights ahead of their use, a few cache lines at each step.
struct Prefetcher {
  HWY_INLINE void Step() {
    for (size_t i = 0; i < lines_per_step; ++i, next += kCacheLine) {
      __builtin_prefetch(next, /*rw=*/0, /*locality=*/2);
    }
  }

  const std::byte* next;
  size_t lines_per_step;
};

template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadAs(Tag tag, const std::byte* from) {
  return hn::Load(tag, reinterpret_cast<const hn::TFromD<Tag>*>(from));
}

HWY_INLINE Ints BroadcastWord(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(kInts, word);
}

template <size_t kRows>
HWY_INLINE void Clear(Floats (&sums)[kRows][2]) {
  HWY_UNROLL(12)
  for (size_t i = 0; i < kRows * 2; ++i) sums[i / 2][i % 2] = hn::Zero(kFloats);
}

template <size_t kRows>
HWY_INLINE void Spill(const Floats (&sums)[kRows][2], float* out) {
  HWY_UNROLL(12)
  for (size_t i = 0; i < kRows * 2; ++i) hn::Store(sums[i / 2][i % 2], kFloats, out + i * kLanes);
}

// f32 weights, and bf16 weights widened to f32.
template <uint32_t kType>
struct FloatTile {
  static constexpr BlockFormat kFormat = BlockFormatOf(kType);
  static constexpr size_t kTileRows = 6;
  using Activations = std::array<float, kFormat.elements>;

  static void Prepare(const float* x, size_t length, Activations* out, size_t stride) {
    size_t i = 0;
    for (; i + kFormat.elements <= length; i += kFormat.elements, out += stride) {
      std::memcpy(out, x + i, sizeof(Activations));
    }
    if (i < length) std::fill(std::copy(x + i, x + length, out->begin()), out->end(), 0);
  }

  template <size_t kRows>
  static HWY_NOINLINE void Multiply(const std::byte* panel, const Activations* x, size_t blocks,
                                    Prefetcher prefetcher, float* out) {
    // In one long sum, rounding would grow with the row's length. So runs are summed
    // on their own, and then added up.
    constexpr size_t kRunBlocks = 64 / kFormat.elements;
    std::fill_n(out, kRows * kPanelRows, 0);
    while (blocks > 0) {
      Floats sums[kRows][2];
      Clear(sums);
      for (size_t run = std::min(blocks, kRunBlocks); run > 0; --run, --blocks) {
        prefetcher.Step();
        AddBlock(panel, x, sums);
        x += kRows;
        panel += kPanelRows * kFormat.bytes();
      }
      HWY_UNROLL(12)
      for (size_t i = 0; i < kRows * 2; ++i) {
        float* total = out + i * kLanes;
        hn::Store(hn::Add(hn::Load(kFloats, total), sums[i / 2][i % 2]), kFloats, total);
      }
    }
  }

  template <size_t kRows>
  static HWY_INLINE void AddBlock(const std::byte* block, const Activations* x,
                                  Floats (&sums)[kRows][2]) {
    HWY_UNROLL(2)
    for (size_t i = 0; i < kFormat.elements; ++i) {
      const Floats low = Weights(block, i);
      const Floats high = Weights(block + kVectorBytes, i);
      HWY_UNROLL(6)
      for (size_t row = 0; row < kRows; ++row) {
        const Floats activation = hn::Set(kFloats, x[row][i]);
        sums[row][0] = hn::MulAdd(low, activation, sums[row][0]);
        sums[row][1] = hn::MulAdd(high, activation, sums[row][1]);
      }
    }
  }

  static HWY_INLINE Floats Weights(const std::byte* block, size_t element) {
    if constexpr (kType == BERTH_TYPE_F32) {
      return LoadAs(kFloats, block + element * 2 * kVectorBytes);
    } else {
      const Ints pairs = LoadAs(kInts, block + element / 2 * 2 * kVectorBytes);
      return hn::BitCast(kFloats, element % 2 == 0 ? hn::ShiftLeft<16>(pairs)
                                                   : hn::And(pairs, hn::Set(kInts, -65536)));
    }
  }
};

// bf16 weights times activations rounded to bf16, with the instruction that sums
// a pair of such products into each f32 lane.
struct BrainDotTile {
  static constexpr BlockFormat kFormat = BlockFormatOf(BERTH_TYPE_BF16);
  static constexpr size_t kTileRows = 6;
  using Activations = std::array<hwy::bfloat16_t, kFormat.elements>;

  static void Prepare(const float* x, size_t length, Activations* out, size_t stride) {
    const hn::Rebind<hwy::bfloat16_t, FloatTag> narrow;
    for (size_t first = 0; first < length; first += kFormat.elements, out += stride) {
      for (size_t i = 0; i < kFormat.elements; i += kLanes) {
        const size_t at = std::min(first + i, length);
        hn::StoreU(hn::DemoteTo(narrow, LoadUpTo(x + at, length - at)), narrow, out->data() + i);
      }
    }
  }

  template <size_t kRows>
  static HWY_NOINLINE void Multiply(const std::byte* panel, const Activations* x, size_t blocks,
                                    Prefetcher prefetcher, float* out) {
    const hn::ScalableTag<hwy::bfloat16_t> pairs;
    Floats sums[kRows][2];
    Floats odd_sums[kRows][2];  // Stay zero where the instruction exists.
    Clear(sums);
    Clear(odd_sums);
    for (; blocks > 0; --blocks, x += kRows, panel += kPanelRows * kFormat.bytes()) {
      prefetcher.Step();
      for (size_t word = 0; word < kFormat.words; ++word) {
        HWY_UNROLL(12)
        for (size_t i = 0; i < kRows * 2; ++i) {
          sums[i / 2][i % 2] = hn::ReorderWidenMulAccumulate(
              kFloats, LoadAs(pairs, panel + (2 * word + i % 2) * kVectorBytes),
              hn::BitCast(pairs, BroadcastWord(&x[i / 2][2 * word])), sums[i / 2][i % 2],
              odd_sums[i / 2][i % 2]);
        }
      }
    }
    HWY_UNROLL(12)
    for (size_t i = 0; i < kRows * 2; ++i) {
      sums[i / 2][i % 2] = hn::RearrangeToOddPlusEven(sums[i / 2][i % 2], odd_sums[i / 2][i % 2]);
    }
    Spill(sums, out);
  }
};

// The baseline instruction set emulates the bf16 dot product, so that every host
// tests that code.
using BrainTile = std::conditional_t<HWY_NATIVE_DOT_BF16 || HWY_TARGET == HWY_STATIC_TARGET,
                                     BrainDotTile, FloatTile<BERTH_TYPE_BF16>>;

// q8 and q4 weights times activations quantized to bytes, with a scale for each
// block. A block's products are summed as integers, exactly, and blocks as floats.
template <uint32_t kType>
struct QuantizedTile {
  static constexpr BlockFormat kFormat = BlockFormatOf(kType);
  static constexpr size_t kTileRows = kHas32Registers ? 6 : 4;
  // Packed weights are this much above their true values.
  static constexpr int32_t kWeightOffset = kType == BERTH_TYPE_Q4_0 ? 8 : kHasVnni ? 128 : 0;
  // A small integer added to the bits of this float gives the float of their sum.
  // Starting from it saves converting each block's sum.
  static constexpr float kIntegerBase = HWY_NATIVE_FMA ? 0x1.8p23F : 0;

  struct Activations {
    std::array<int8_t, kFormat.elements> values;
    int32_t start;  // The bits of kIntegerBase, less what kWeightOffset will add.
    float scale;
    float base;  // -kIntegerBase * scale, exactly.
  };

  static void Prepare(const float* x, size_t length, Activations* out, size_t stride) {
    size_t i = 0;
    for (; i + kFormat.elements <= length; i += kFormat.elements, out += stride) {
      Quantize(x + i, *out);
    }
    if (i < length) {
      std::array<float, kFormat.elements> last{};
      std::copy(x + i, x + length, last.begin());
      Quantize(last.data(), *out);
    }
  }

  static HWY_INLINE void Quantize(const float* x, Activations& out) {
    Floats magnitude = hn::Abs(hn::LoadU(kFloats, x));
    for (size_t i = kLanes; i < kFormat.elements; i += kLanes) {
      magnitude = hn::Max(magnitude, hn::Abs(hn::LoadU(kFloats, x + i)));
    }
    // With its last two bits clear, the scale times kIntegerBase is exact.
    const float scale = std::bit_cast<float>(
        std::bit_cast<uint32_t>(hn::ReduceMax(kFloats, magnitude) / 127) & ~3U);
    const Floats inverse = hn::Set(kFloats, scale > 1e-30F ? 1 / scale : 0);
    const hn::Rebind<int8_t, IntTag> narrow;
    Ints sum = hn::Zero(kInts);
    for (size_t i = 0; i < kFormat.elements; i += kLanes) {
      const Ints rounded = hn::NearestInt(hn::Mul(hn::LoadU(kFloats, x + i), inverse));
      hn::StoreU(hn::DemoteTo(narrow, rounded), narrow, out.values.data() + i);
      sum = hn::Add(sum, rounded);
    }
    out.start =
        static_cast<int32_t>(std::bit_cast<uint32_t>(kIntegerBase) -
                             kWeightOffset * static_cast<uint32_t>(hn::ReduceSum(kInts, sum)));
    out.scale = scale;
    out.base = -kIntegerBase * scale;
  }

  // Adds to each lane of `sum` the products of that lane's four bytes.
  static HWY_INLINE Ints Accumulate(Ints weights, Ints activations, Ints sum) {
    const hn::ScalableTag<int8_t> bytes;
    const auto w = hn::BitCast(bytes, weights);
    const auto a = hn::BitCast(bytes, activations);
#if HWY_ARCH_X86
    const hn::ScalableTag<uint8_t> unsigned_bytes;
    if constexpr (kHasVnni) {
      return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(unsigned_bytes, w), a, sum);
    } else {
      // Sums of two products saturate at 16 bits, which offset q8 weights would
      // reach. So those stay signed, and lend their signs to the activations.
      const hn::ScalableTag<int16_t> halves;
      const auto pairs =
          kWeightOffset > 0
              ? hn::SatWidenMulPairwiseAdd(halves, hn::BitCast(unsigned_bytes, w), a)
              : hn::SatWidenMulPairwiseAdd(halves, hn::BitCast(unsigned_bytes, hn::Abs(w)),
                                           hn::IfNegativeThenNegOrUndefIfZero(w, a));
      return hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, pairs, hn::Set(halves, 1)));
    }
#else
    return hn::SumOfMulQuadAccumulate(kInts, w, a, sum);
#endif
  }

  // Elements 4 * `quad` to 4 * `quad` + 3 of one vector of rows.
  static HWY_INLINE Ints Weights(const std::byte* block, size_t quad) {
    const Ints word = LoadAs(kInts, block + quad % kFormat.words * 2 * kVectorBytes);
    if constexpr (kType == BERTH_TYPE_Q8_0) return word;
    return hn::And(quad < kFormat.words ? word : hn::ShiftRight<4>(word),
                   hn::Set(kInts, 0x0F0F0F0F));
  }

  template <size_t kRows>
  static HWY_NOINLINE void Multiply(const std::byte* panel, const Activations* x, size_t blocks,
                                    Prefetcher prefetcher, float* out) {
    Floats sums[kRows][2];
    Clear(sums);
    for (; blocks > 0; --blocks, x += kRows, panel += kPanelRows * kFormat.bytes()) {
      prefetcher.Step();
      Ints dots[kRows][2];
      HWY_UNROLL(6)
      for (size_t row = 0; row < kRows; ++row) {
        dots[row][0] = dots[row][1] = hn::Set(kInts, x[row].start);
      }
      HWY_UNROLL(8)
      for (size_t quad = 0; quad < kFormat.elements / 4; ++quad) {
        const Ints low = Weights(panel, quad);
        const Ints high = Weights(panel + kVectorBytes, quad);
        HWY_UNROLL(6)
        for (size_t row = 0; row < kRows; ++row) {
          const Ints activations = BroadcastWord(&x[row].values[4 * quad]);
          dots[row][0] = Accumulate(low, activations, dots[row][0]);
          dots[row][1] = Accumulate(high, activations, dots[row][1]);
        }
      }
      const auto* scales =
          reinterpret_cast<const hwy::float16_t*>(panel + kFormat.words * 2 * kVectorBytes);
      const Floats low_scales = LoadWidened(scales);
      const Floats high_scales = LoadWidened(scales + kLanes);
      HWY_UNROLL(6)
      for (size_t row = 0; row < kRows; ++row) {
        sums[row][0] = hn::MulAdd(Scaled(dots[row][0], x[row]), low_scales, sums[row][0]);
        sums[row][1] = hn::MulAdd(Scaled(dots[row][1], x[row]), high_scales, sums[row][1]);
      }
    }
    Spill(sums, out);
  }

  static HWY_INLINE Floats Scaled(Ints dot, const Activations& x) {
    const Floats scale = hn::Set(kFloats, x.scale);
    if constexpr (kIntegerBase == 0) return hn::Mul(hn::ConvertTo(kFloats, dot), scale);
    return hn::MulAdd(hn::BitCast(kFloats, dot), scale, hn::Set(kFloats, x.base));
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BERTH_KERNELS_CPU_TILES_INL_H_
