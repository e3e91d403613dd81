// The tiles of quantized weights. Activations become integers, with a scale for each 32 of them.
// Products are summed as integers, exactly, for as long as the scales stay, and then as floats.

#if defined(BERTH_KERNELS_CPU_QUANTIZED_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BERTH_KERNELS_CPU_QUANTIZED_TILES_INL_H_
#undef BERTH_KERNELS_CPU_QUANTIZED_TILES_INL_H_
#else
#define BERTH_KERNELS_CPU_QUANTIZED_TILES_INL_H_
#endif

#include "base/arithmetic.h"
#include "kernels/cpu/rounding-inl.h"
#include "kernels/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.

// Else products of bytes are summed in pairs, to 16 bits.
inline constexpr bool kHasByteDot = kHasVnni || !HWY_ARCH_X86;
inline constexpr hn::ScalableTag<int8_t> kBytes;
inline constexpr hn::ScalableTag<int16_t> kHalves;

// Adds the products of each lane's four bytes: to the lane, or without kHasByteDot to its halves.
HWY_INLINE Ints AddProducts(Ints weights, Ints activations, Ints sum) {
  const auto a = hn::BitCast(kBytes, activations);
#if HWY_ARCH_X86
  const auto w = hn::BitCast(hn::ScalableTag<uint8_t>(), weights);
  if constexpr (kHasVnni) {
    sum = hn::SumOfMulQuadAccumulate(kInts, w, a, sum);
  } else {
    sum = hn::BitCast(
        kInts, hn::Add(hn::BitCast(kHalves, sum), hn::SatWidenMulPairwiseAdd(kHalves, w, a)));
  }
  Pin(sum);
  return sum;
#else
  return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kBytes, weights), a, sum);
#endif
}

HWY_INLINE Ints SumOfHalves(Ints sum) {
  return hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kHalves, sum), hn::Set(kHalves, 1));
}

// A word of each row in one of the panel's two vectors of rows.
HWY_INLINE Ints WordOf(const std::byte* block, size_t word, size_t half) {
  return LoadAs(kInts, block + (2 * word + half) * kVectorBytes);
}

HWY_INLINE Floats ScalesAfter(const std::byte* block, size_t words, size_t half) {
  return LoadWidened(reinterpret_cast<const hwy::float16_t*>(block + words * 2 * kVectorBytes) +
                     half * kLanes);
}

// 32 elements of each row of a panel, as a tile's instructions take them. When many rows share a
// panel, it is unpacked once and not by every tile. That changes no sum.
template <size_t kWords, size_t kFactors>
struct UnpackedGroup {
  Ints words[kWords][2];
  Floats factors[kFactors][2];
};

// A tile's `Source` is std::byte for a packed panel, and else its Unpacked. This is how many of
// those a block takes.
template <typename Source>
constexpr size_t BlockSize(BlockFormat format) {
  return std::is_same_v<Source, std::byte> ? kPanelRows * format.bytes() : format.elements / kGroup;
}

// For the tiles whose block is one group with one scale.
template <size_t kWords>
HWY_INLINE Floats ScalesAfter(const UnpackedGroup<kWords, 1>* block, size_t /*words*/,
                              size_t half) {
  return block->factors[0][half];
}

template <typename Tile, size_t kWords>
HWY_INLINE void UnpackBlock(const std::byte* block, UnpackedGroup<kWords, 1>* out) {
  HWY_UNROLL(32)
  for (size_t i = 0; i < kWords * 2; ++i)
    out->words[i / 2][i % 2] = hn::BitCast(kInts, Tile::Weights(block, i / 2, i % 2));
  for (size_t half = 0; half < 2; ++half)
    out->factors[0][half] = ScalesAfter(block, Tile::kFormat.words, half);
}

// q4, and q8 with kHasByteDot.
template <uint32_t kType>
struct ByteTile {
  static constexpr BlockFormat kFormat = BlockFormatOf(kType);
  static constexpr size_t kTileRows = kHas32Registers ? 6 : 5;
  // Packed weights are this much above their true values.
  static constexpr int32_t kWeightOffset = kType == BERTH_TYPE_Q4_0 ? 8 : kHasVnni ? 128 : 0;
  // A small integer added to the bits of this float gives the float of their sum.
  // Starting from it saves converting each block's sum.
  static constexpr float kIntegerBase = HWY_NATIVE_FMA && kHasByteDot ? 0x1.8p23F : 0;

  struct Activations {
    std::array<int8_t, kGroup> values;
    int32_t start;  // Of the sum: the bits of kIntegerBase, less what kWeightOffset will add.
    float scale;
    float base;  // -kIntegerBase * scale, exactly. Sums in halves start at 0, and this has `start`.
  };

  static HWY_FLATTEN void Prepare(const float* x, size_t length, Activations* out, size_t stride) {
    ForEachGroups(x, length, kGroup, 127, [&](const Groups& groups, size_t first) HWY_ATTR {
      const std::array totals = groups.RoundToBytes<kGroup>(
          0, [&](size_t i) { return out[(first + i) * stride].values.data(); });
      for (size_t i = 0; i < groups.count(); ++i) {
        Activations& block = out[(first + i) * stride];
        const uint32_t excess = kWeightOffset * static_cast<uint32_t>(totals[i]);
        block.scale = groups.step(i);
        block.start = static_cast<int32_t>(std::bit_cast<uint32_t>(kIntegerBase) - excess);
        block.base = (kHasByteDot ? -kIntegerBase : static_cast<float>(block.start)) * block.scale;
      }
    });
  }

  // Elements 4 * `quad` to 4 * `quad` + 3.
  static HWY_INLINE Ints Weights(const std::byte* block, size_t quad, size_t half) {
    const Ints word = WordOf(block, quad % kFormat.words, half);
    if constexpr (kType == BERTH_TYPE_Q8_0) return word;
    return hn::And(quad < kFormat.words ? word : hn::ShiftRight<4>(word),
                   hn::Set(kInts, 0x0F0F0F0F));
  }

  using Unpacked = UnpackedGroup<kGroup / 4, 1>;
  static HWY_INLINE void Unpack(const std::byte* block, Unpacked* out)
    requires(kType != BERTH_TYPE_Q8_0)
  {
    UnpackBlock<ByteTile>(block, out);
  }
  static HWY_INLINE Ints Weights(const Unpacked* block, size_t quad, size_t half) {
    return block->words[quad][half];
  }

  template <size_t kRows, typename Source>
  static HWY_NOINLINE void Multiply(const Source* panel, const Activations* x, size_t blocks,
                                    Prefetcher prefetcher, float* out) {
    Floats sums[kRows][2];
    Clear(sums);
    for (; blocks > 0; --blocks, x += kRows, panel += BlockSize<Source>(kFormat)) {
      prefetcher.Step();
      Ints dots[kRows][2];
      HWY_UNROLL(6)
      for (size_t row = 0; row < kRows; ++row)
        dots[row][0] = dots[row][1] = kHasByteDot ? hn::Set(kInts, x[row].start) : hn::Zero(kInts);
      HWY_UNROLL(8)
      for (size_t quad = 0; quad < kGroup / 4; ++quad) {
        const Ints low = Weights(panel, quad, 0);
        const Ints high = Weights(panel, quad, 1);
        HWY_UNROLL(6)
        for (size_t row = 0; row < kRows; ++row) {
          const Ints activations = BroadcastWord(&x[row].values[4 * quad]);
          dots[row][0] = AddProducts(low, activations, dots[row][0]);
          dots[row][1] = AddProducts(high, activations, dots[row][1]);
        }
      }
      const Floats low_scales = ScalesAfter(panel, kFormat.words, 0);
      const Floats high_scales = ScalesAfter(panel, kFormat.words, 1);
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
    if constexpr (!kHasByteDot)
      return hn::MulAdd(hn::ConvertTo(kFloats, SumOfHalves(dot)), scale, hn::Set(kFloats, x.base));
    if constexpr (kIntegerBase == 0) return hn::Mul(hn::ConvertTo(kFloats, dot), scale);
    return hn::MulAdd(hn::BitCast(kFloats, dot), scale, hn::Set(kFloats, x.base));
  }
};

// q8 without kHasByteDot. Pairs of its products would overflow 16 bits, and getting around that
// costs more than products of 16 bits do. Those make the activations more exact, too.
struct HalfTile {
  static constexpr BlockFormat kFormat = BlockFormatOf(BERTH_TYPE_Q8_0);
  static constexpr size_t kTileRows = 6;

  struct Activations {
    std::array<int16_t, kGroup> values;  // Of each four: the first, third, second and fourth.
    float scale;
  };

  static HWY_FLATTEN void Prepare(const float* x, size_t length, Activations* out, size_t stride) {
    ForEachGroups(x, length, kGroup, 127 * 256, [&](const Groups& groups, size_t first) HWY_ATTR {
      const hn::Rebind<int16_t, IntTag> narrow;
      for (size_t group = 0; group < groups.count(); ++group) {
        Activations& block = out[(first + group) * stride];
        block.scale = groups.step(group);
        for (size_t i = 0; i < kGroup; i += kLanes) {
          const Ints rounded = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(groups.Rounded(group, i));
          hn::StoreU(hn::DemoteTo(narrow, rounded), narrow, &block.values[i]);
        }
      }
    });
  }

  // Both of a word's even bytes, or both of its odd ones.
  static HWY_INLINE hn::Vec<decltype(kHalves)> Weights(const std::byte* block, size_t pair,
                                                       size_t half) {
    const auto word = hn::BitCast(kHalves, WordOf(block, pair / 2, half));
    return hn::ShiftRight<8>(pair % 2 == 0 ? hn::ShiftLeft<8>(word) : word);
  }

  using Unpacked = UnpackedGroup<kGroup / 2, 1>;
  static HWY_INLINE void Unpack(const std::byte* block, Unpacked* out) {
    UnpackBlock<HalfTile>(block, out);
  }
  static HWY_INLINE hn::Vec<decltype(kHalves)> Weights(const Unpacked* block, size_t pair,
                                                       size_t half) {
    return hn::BitCast(kHalves, block->words[pair][half]);
  }

  template <size_t kRows, typename Source>
  static HWY_NOINLINE void Multiply(const Source* panel, const Activations* x, size_t blocks,
                                    Prefetcher prefetcher, float* out) {
    std::fill_n(out, kRows * kPanelRows, 0);  // The registers are all taken.
    for (; blocks > 0; --blocks, x += kRows, panel += BlockSize<Source>(kFormat)) {
      prefetcher.Step();
      Ints dots[kRows][2];
      HWY_UNROLL(16)
      for (size_t pair = 0; pair < kGroup / 2; ++pair) {
        asm volatile("" ::: "memory");  // To load a word again is cheaper than to keep it.
        const hn::Vec<decltype(kHalves)> weights[2] = {Weights(panel, pair, 0),
                                                       Weights(panel, pair, 1)};
        HWY_UNROLL(12)
        for (size_t i = 0; i < kRows * 2; ++i) {
          const Ints products = hn::WidenMulPairwiseAdd(
              kInts, weights[i % 2],
              hn::BitCast(kHalves, BroadcastWord(&x[i / 2].values[2 * pair])));
          Ints& dot = dots[i / 2][i % 2];
          dot = pair == 0 ? products : hn::Add(dot, products);
          Pin(dot);
        }
      }
      const Floats scales[2] = {ScalesAfter(panel, kFormat.words, 0),
                                ScalesAfter(panel, kFormat.words, 1)};
      HWY_UNROLL(12)
      for (size_t i = 0; i < kRows * 2; ++i) {
        const Floats dot =
            hn::Mul(hn::ConvertTo(kFloats, dots[i / 2][i % 2]), hn::Set(kFloats, x[i / 2].scale));
        hn::Store(hn::MulAdd(dot, scales[i % 2], hn::Load(kFloats, out + i * kLanes)), kFloats,
                  out + i * kLanes);
      }
    }
  }
};

using Q8Tile = std::conditional_t<kHasByteDot, ByteTile<BERTH_TYPE_Q8_0>, HalfTile>;

// The types of LevelWords.
template <uint32_t kType>
struct LevelTile {
  static constexpr BlockFormat kFormat = BlockFormatOf(kType);
  static constexpr LevelWords kWords = LevelWords(kType);
  static constexpr size_t kTileRows = kHas32Registers ? 6 : 4;
  static constexpr size_t kRun = kWords.format.run_length;
  static constexpr size_t kRuns = kGroup / kRun;
  // A type has an offset or minimums. An offset is taken out of the integer sums.
  static constexpr int32_t kOffset = kWords.format.offset;
  static constexpr size_t kHighBits = kWords.format.bits - 4;
  // Without kHasByteDot: as many as 16 bits can sum.
  static constexpr size_t kQuadsAtOnce = 8 >> kHighBits;

  struct Group {
    std::array<int8_t, kGroup> values;
    float scale;
    // For each run: where its sum of products starts, or with minimums its scaled sum of values.
    std::array<std::conditional_t<kOffset != 0, int32_t, float>, kRuns> totals;
  };
  using Activations = std::array<Group, kFormat.elements / kGroup>;

  static HWY_FLATTEN void Prepare(const float* x, size_t length, Activations* out, size_t stride) {
    constexpr size_t kGroups = kFormat.elements / kGroup;
    ForEachGroups(x, length, kFormat.elements, 127,
                  [&](const Groups& groups, size_t first) HWY_ATTR {
                    const auto place = [&](size_t i) -> Group& {
                      return out[(first + i) / kGroups * stride][(first + i) % kGroups];
                    };
                    for (size_t run = 0; run < kRuns; ++run) {
                      const std::array totals = groups.RoundToBytes<kRun>(
                          run * kRun, [&](size_t i) { return place(i).values.data(); });
                      for (size_t i = 0; i < groups.count(); ++i) {
                        Group& group = place(i);
                        group.scale = groups.step(i);
                        if constexpr (kOffset != 0) {
                          group.totals[run] = -kOffset * totals[i];
                        } else {
                          group.totals[run] = group.scale * static_cast<float>(totals[i]);
                        }
                      }
                    }
                  });
  }

  static HWY_INLINE Ints Weights(const std::byte* block, size_t group, size_t quad, size_t half) {
    const Ints word = WordOf(block, 4 * group + quad % 4, half);
    const Ints low = hn::And(quad < 4 ? word : hn::ShiftRight<4>(word), hn::Set(kInts, 0x0F0F0F0F));
    if constexpr (kHighBits == 0) return low;
    const Ints high = WordOf(block, kWords.high + kHighBits * group + kHighBits * quad / 8, half);
    const int at = static_cast<int>(kHighBits * quad % 8);
    return hn::OrAnd(low,
                     at < 4 ? hn::ShiftLeftSame(high, 4 - at) : hn::ShiftRightSame(high, at - 4),
                     hn::Set(kInts, kHighBits == 1 ? 0x10101010 : 0x30303030));
  }

  // Levels::factors.
  static HWY_INLINE Floats Factor(const std::byte* block, int index, size_t half) {
    if constexpr (kFormat.scale_bytes > 0) return ScalesAfter(block, kWords.count, half);
    const hn::RebindToUnsigned<IntTag> words;
    const auto bits =
        hn::ShiftRightSame(hn::BitCast(words, WordOf(block, kWords.factors, half)), 16 * index);
    return Widen(hn::BitCast(hn::Rebind<hwy::float16_t, IntTag>(),
                             hn::TruncateTo(hn::Rebind<uint16_t, IntTag>(), bits)));
  }

  // `factor` times one of Levels::runs.
  static HWY_INLINE Floats OfRun(Floats factor, const std::byte* block, size_t index, size_t half) {
    if constexpr (kFormat.elements == kGroup) return factor;
    const Ints top = hn::ShiftLeftSame(WordOf(block, kWords.runs + index / 4, half),
                                       static_cast<int>(24 - index % 4 * 8));
    return hn::Mul(factor, hn::ConvertTo(kFloats, hn::ShiftRight<24>(top)));
  }

  // The scale of each run in a group, and then its minimum if it has one.
  static constexpr size_t kFactors = kRuns + (kOffset == 0 ? 1 : 0);
  static HWY_INLINE Floats GroupFactor(const std::byte* block, size_t group, size_t index,
                                       size_t half) {
    return index < kRuns ? OfRun(Factor(block, 0, half), block, group * kRuns + index, half)
                         : OfRun(Factor(block, 1, half), block, 8 + group, half);
  }

  using Unpacked = UnpackedGroup<kGroup / 4, kFactors>;
  static HWY_INLINE void Unpack(const std::byte* block, Unpacked* out) {
    for (size_t group = 0; group < kFormat.elements / kGroup; ++group, ++out) {
      HWY_UNROLL(16)
      for (size_t i = 0; i < kGroup / 2; ++i)
        out->words[i / 2][i % 2] = Weights(block, group, i / 2, i % 2);
      HWY_UNROLL(4)
      for (size_t i = 0; i < kFactors * 2; ++i)
        out->factors[i / 2][i % 2] = GroupFactor(block, group, i / 2, i % 2);
    }
  }
  static HWY_INLINE Ints Weights(const Unpacked* block, size_t group, size_t quad, size_t half) {
    return block[group].words[quad][half];
  }
  static HWY_INLINE Floats GroupFactor(const Unpacked* block, size_t group, size_t index,
                                       size_t half) {
    return block[group].factors[index][half];
  }

  static HWY_INLINE Ints StartOf(const Group& x, size_t run) {
    if constexpr (kOffset != 0) return BroadcastWord(&x.totals[run]);
    return hn::Zero(kInts);
  }

  // The integer sums of one run of a group.
  template <size_t kRows, typename Source>
  static HWY_INLINE void Dot(const Source* block, const Activations* x, size_t group, size_t run,
                             Ints (&dots)[kRows][2]) {
    Ints parts[kRows][2];
    HWY_UNROLL(8)
    for (size_t step = 0; step < kRun / 4; ++step) {
      const size_t quad = run * kRun / 4 + step;
      const Ints weights[2] = {Weights(block, group, quad, 0), Weights(block, group, quad, 1)};
      HWY_UNROLL(12)
      for (size_t i = 0; i < kRows * 2; ++i) {
        const Group& own = x[i / 2][group];
        const Ints activations = BroadcastWord(&own.values[4 * quad]);
        Ints& dot = dots[i / 2][i % 2];
        if constexpr (kHasByteDot) {
          dot = AddProducts(weights[i % 2], activations, step == 0 ? StartOf(own, run) : dot);
          continue;
        }
        Ints& part = parts[i / 2][i % 2];
        part = AddProducts(weights[i % 2], activations,
                           step % kQuadsAtOnce == 0 ? hn::Zero(kInts) : part);
        if ((step + 1) % kQuadsAtOnce == 0)
          dot = hn::Add(SumOfHalves(part), step < kQuadsAtOnce ? StartOf(own, run) : dot);
      }
    }
  }

  template <size_t kRows, typename Source>
  static HWY_INLINE void AddGroup(const Source* block, const Activations* x, size_t group,
                                  Floats (&sums)[kRows][2]) {
    if constexpr (kOffset == 0) {
      const Floats minimums[2] = {GroupFactor(block, group, kRuns, 0),
                                  GroupFactor(block, group, kRuns, 1)};
      HWY_UNROLL(12)
      for (size_t i = 0; i < kRows * 2; ++i) {
        Floats& sum = sums[i / 2][i % 2];
        sum = hn::MulAdd(hn::Set(kFloats, x[i / 2][group].totals[0]), minimums[i % 2], sum);
        Pin(sum);
      }
    }
    Floats scaled[kRows][2];
    HWY_UNROLL(2)
    for (size_t run = 0; run < kRuns; ++run) {
      Ints dots[kRows][2];
      Dot(block, x, group, run, dots);
      HWY_UNROLL(2)
      for (size_t half = 0; half < 2; ++half) {
        const Floats scale = GroupFactor(block, group, run, half);
        HWY_UNROLL(6)
        for (size_t row = 0; row < kRows; ++row) {
          const Floats dot = hn::ConvertTo(kFloats, dots[row][half]);
          const Group& own = x[row][group];
          Floats& part = scaled[row][half];
          Floats& sum = sums[row][half];
          part = run == 0 ? hn::Mul(dot, scale) : hn::MulAdd(dot, scale, part);
          if (run + 1 == kRuns) sum = hn::MulAdd(part, hn::Set(kFloats, own.scale), sum);
          Pin(sum);
        }
      }
    }
  }

  template <size_t kRows, typename Source>
  static HWY_NOINLINE void Multiply(const Source* panel, const Activations* x, size_t blocks,
                                    Prefetcher prefetcher, float* out) {
    constexpr size_t kGroups = kFormat.elements / kGroup;
    const size_t lines = prefetcher.lines_per_step;
    // A block's worth of requests at once would overrun the core's queue of them.
    prefetcher.lines_per_step = DivideRoundingUp(prefetcher.lines_per_step, kGroups);
    Floats sums[kRows][2];
    Clear(sums);
    for (; blocks > 0; --blocks, x += kRows, panel += BlockSize<Source>(kFormat)) {
      const std::byte* const next = prefetcher.next + lines * kCacheLine;
      HWY_UNROLL(1)
      for (size_t group = 0; group < kGroups; ++group) {
        prefetcher.Step();
        AddGroup(panel, x, group, sums);
      }
      prefetcher.next = next;
    }
    Spill(sums, out);
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BERTH_KERNELS_CPU_QUANTIZED_TILES_INL_H_
