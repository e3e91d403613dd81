#include "benchmarks/limits.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

#include "abi/berth_driver.h"
#include "base/bytes.h"
#include "base/mapping.h"
#include "benchmark/benchmark.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/limits.cc"
#include "hwy/foreach_target.h"
// It is compiled for each instruction set, and so comes after that one.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

// Enough independent sums to keep every unit busy. Returns how many vectors it has added.
template <typename Step>
HWY_INLINE double Repeat(const Step& step) {
  // NOLINTBEGIN(modernize-loop-convert): only plain indices keep the sums in registers.
  constexpr size_t kSums = 12;
  constexpr int kRounds = 1'000'000;
  Ints sums[kSums];  // NOLINT(modernize-avoid-c-arrays): std::array would drop the attributes.
  HWY_UNROLL(12)
  for (size_t i = 0; i < kSums; ++i) sums[i] = hn::Zero(kInts);
  Ints x = hn::Zero(kInts);
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(12)
    for (size_t i = 0; i < kSums; ++i) {
      Ints sum = step(x, sums[i]);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
      asm volatile("" : "+v"(x.raw), "+v"(sum.raw));
#endif
      sums[i] = sum;
    }
  }
  HWY_UNROLL(12)
  for (size_t i = 0; i < kSums; ++i) x = hn::Xor(x, sums[i]);
  benchmark::DoNotOptimize(hn::GetLane(x) + 0);
  return double{kSums} * kRounds;
  // NOLINTEND(modernize-loop-convert)
}

double Operate(uint32_t type) {
  const auto bytes = [](Ints x, Ints sum) HWY_ATTR {
    return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(hn::ScalableTag<uint8_t>(), x),
                                      hn::BitCast(hn::ScalableTag<int8_t>(), x), sum);
  };
  const auto floats = [](Ints x, Ints sum) HWY_ATTR {
    return hn::BitCast(kInts, hn::MulAdd(hn::BitCast(kFloats, x), hn::BitCast(kFloats, x),
                                         hn::BitCast(kFloats, sum)));
  };
  if (type == BERTH_TYPE_F32 || type == BERTH_TYPE_F16) return 2 * kLanes * Repeat(floats);
  if (type != BERTH_TYPE_BF16) {
    if (kHasVnni || !HWY_ARCH_X86) return 8 * kLanes * Repeat(bytes);
    return 8 * kLanes * Repeat([](Ints x, Ints sum) HWY_ATTR {
             const hn::ScalableTag<int16_t> halves;
             return hn::BitCast(kInts,
                                hn::Add(hn::BitCast(halves, sum),
                                        hn::SatWidenMulPairwiseAdd(
                                            halves, hn::BitCast(hn::ScalableTag<uint8_t>(), x),
                                            hn::BitCast(hn::ScalableTag<int8_t>(), x))));
           });
  }
  if (!HWY_NATIVE_DOT_BF16) return 2 * kLanes * Repeat(floats);
  return 4 * kLanes * Repeat([](Ints x, Ints sum) HWY_ATTR {
           const auto pairs = hn::BitCast(hn::ScalableTag<hwy::bfloat16_t>(), x);
           Floats unused = hn::Zero(kFloats);
           return hn::BitCast(kInts, hn::ReorderWidenMulAccumulate(
                                         kFloats, pairs, pairs, hn::BitCast(kFloats, sum), unused));
         });
}

void Read(const int32_t* words, size_t count) {
  constexpr size_t kAhead = 1024;
  Ints sum = hn::Zero(kInts);
  for (size_t i = 0; i + kAhead < count; i += kLanes) {
    __builtin_prefetch(words + i + kAhead);
    sum = hn::Xor(sum, hn::Load(kInts, words + i));
  }
  benchmark::DoNotOptimize(hn::ReduceSum(kInts, sum) + 0);
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {
namespace {

HWY_EXPORT(Operate);
HWY_EXPORT(Read);

// `work` returns how much it has done.
template <typename Work>
double BestRate(const Work& work) {
  double best = 0;
  for (int i = 0; i < 10; ++i) {
    const auto start = std::chrono::steady_clock::now();
    const double done = work();
    best = std::max(
        best,
        done / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

double PeakOperations(uint32_t type) {
  return BestRate([&] { return HWY_DYNAMIC_DISPATCH(Operate)(type); });
}

double ReadBandwidth(size_t threads) {
  const Mapping memory = Mapping::Private(size_t{1} << 30).value();
  std::ranges::fill(memory.bytes(), std::byte{1});
  const std::span words = ViewAs<int32_t>(memory.bytes());
  const size_t share = words.size() / threads / 1024 * 1024;
  return BestRate([&] {
    std::vector<std::jthread> readers;
    for (size_t i = 0; i < threads; ++i)
      readers.emplace_back([&, i] { HWY_DYNAMIC_DISPATCH(Read)(&words[i * share], share); });
    return static_cast<double>(threads * share * sizeof(int32_t));
  });
}

}  // namespace berth::cpu
#endif  // HWY_ONCE
