// The innermost loops of matmul: one panel of weights times a few rows of
// activations, with the sums in registers.
//
// Each weight type has a class, here or in quantized_tiles-inl.h, with:
//   kFormat      its BlockFormat
//   kTileRows    the most rows that one Multiply() takes
//   Activations  one block of one row, as Multiply() wants it
//   Prepare()    converts a row to Activations
//   Multiply()   the loop
//   Unpack()     converts a block of weights to Unpacked, if that saves the loop any work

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
  float word = 0;  // As an integer, the broadcast would take an arithmetic unit on some hosts.
  std::memcpy(&word, from, sizeof(word));
  return hn::BitCast(kInts, hn::Set(kFloats, word));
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

// f32 weights, and f16 and bf16 weights widened to f32.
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
      const Floats low = Weights(block, i, 0);
      const Floats high = Weights(block, i, 1);
      HWY_UNROLL(6)
      for (size_t row = 0; row < kRows; ++row) {
        const Floats activation = hn::Set(kFloats, x[row][i]);
        sums[row][0] = hn::MulAdd(low, activation, sums[row][0]);
        sums[row][1] = hn::MulAdd(high, activation, sums[row][1]);
      }
    }
  }

  static HWY_INLINE Floats Weights(const std::byte* block, size_t element, size_t half) {
    if constexpr (kType == BERTH_TYPE_F32) {
      return LoadAs(kFloats, block + (element * 2 + half) * kVectorBytes);
    } else if constexpr (kType == BERTH_TYPE_F16) {
      return LoadWidened(reinterpret_cast<const hwy::float16_t*>(block) +
                         (element * 2 + half) * kLanes);
    } else {
      const Ints pairs = LoadAs(kInts, block + (element / 2 * 2 + half) * kVectorBytes);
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

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BERTH_KERNELS_CPU_TILES_INL_H_
