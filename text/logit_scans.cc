#include "text/logit_scans.h"

#include <algorithm>
#include <limits>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "text/logit_scans.cc"
#include "hwy/foreach_target.h"
// The header that is compiled for each instruction set comes after that one.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace berth::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;

constexpr float kLowest = -std::numeric_limits<float>::infinity();

HWY_INLINE Floats LoadRest(std::span<const float> logits, size_t at) {
  return hn::LoadNOr(hn::Set(Tag(), kLowest), Tag(), logits.data() + at, logits.size() - at);
}

// The highest in each lane of four vectors.
HWY_INLINE Floats HighestOfFour(const float* logits) {
  const Tag tag;
  const size_t lanes = hn::Lanes(tag);
  return hn::Max(hn::Max(hn::LoadU(tag, logits), hn::LoadU(tag, logits + lanes)),
                 hn::Max(hn::LoadU(tag, logits + 2 * lanes), hn::LoadU(tag, logits + 3 * lanes)));
}

float Highest(std::span<const float> logits) {
  const Tag tag;
  const size_t lanes = hn::Lanes(tag);
  Floats highest = hn::Set(tag, kLowest);
  size_t at = 0;
  for (; at + 4 * lanes <= logits.size(); at += 4 * lanes)
    highest = hn::Max(highest, HighestOfFour(&logits[at]));
  for (; at < logits.size(); at += lanes) highest = hn::Max(highest, LoadRest(logits, at));
  return hn::ReduceMax(tag, highest);
}

size_t Find(std::span<const float> logits, size_t from, float least) {
  const Tag tag;
  const size_t step = 4 * hn::Lanes(tag);
  if (from < logits.size() && logits[from] >= least) return from;
  while (from + step <= logits.size() &&
         hn::AllFalse(tag, hn::Ge(HighestOfFour(&logits[from]), hn::Set(tag, least)))) {
    from += step;
  }
  while (from < logits.size() && logits[from] < least) ++from;
  return from;
}

// 2 to the power of x, for x up to 0. The whole part of x goes into the exponent's bits, and the
// rest into a Taylor series.
HWY_INLINE Floats PowerOfTwo(Floats x) {
  const Tag tag;
  const hn::RebindToUnsigned<Tag> bits;
  const Floats shifter =
      hn::Set(tag, 0x1.8p23F);  // Adding it leaves the whole part in the low bits.
  x = hn::Max(x, hn::Set(tag, -100.0F));
  const Floats shifted = hn::Add(x, shifter);
  const Floats rest = hn::Sub(x, hn::Sub(shifted, shifter));
  constexpr float kLn = std::numbers::ln2_v<float>;
  constexpr float kSquare = kLn * kLn;
  Floats series = hn::Set(tag, kSquare * kSquare * kSquare / 720);
  series = hn::MulAdd(series, rest, hn::Set(tag, kSquare * kSquare * kLn / 120));
  series = hn::MulAdd(series, rest, hn::Set(tag, kSquare * kSquare / 24));
  series = hn::MulAdd(series, rest, hn::Set(tag, kSquare * kLn / 6));
  series = hn::MulAdd(series, rest, hn::Set(tag, kSquare / 2));
  series = hn::MulAdd(series, rest, hn::Set(tag, kLn));
  series = hn::MulAdd(series, rest, hn::Set(tag, 1.0F));
  return hn::BitCast(
      tag, hn::Add(hn::BitCast(bits, series), hn::ShiftLeft<23>(hn::BitCast(bits, shifted))));
}

void Sum(std::span<const float> logits, float highest, float scale, std::span<float> sums) {
  const Tag tag;
  const size_t lanes = hn::Lanes(tag);
  const Floats top = hn::Set(tag, highest);
  const Floats factor = hn::Set(tag, scale * std::numbers::log2e_v<float>);
  for (size_t block = 0; block < sums.size(); ++block) {
    size_t at = block * kLogitBlock;
    const size_t end = std::min(at + kLogitBlock, logits.size());
    Floats sum = hn::Zero(tag);
    for (; at + lanes <= end; at += lanes)
      sum = hn::Add(sum, PowerOfTwo(hn::Mul(hn::Sub(hn::LoadU(tag, &logits[at]), top), factor)));
    if (at < end)
      sum = hn::Add(sum, PowerOfTwo(hn::Mul(hn::Sub(LoadRest(logits, at), top), factor)));
    sums[block] = hn::ReduceSum(tag, sum);
  }
}

void SumBounds(std::span<const float> logits, float highest, float scale, std::span<float> sums) {
  const Tag tag;
  const size_t lanes = hn::Lanes(tag);
  const Floats top = hn::Set(tag, highest);
  const Floats factor = hn::Set(tag, BoundFactor(scale));
  const auto bound = [&](Floats logit) HWY_ATTR {
    const Floats bits = hn::MulAdd(hn::Sub(logit, top), factor, hn::Set(tag, kBitsOfHighestBound));
    return hn::BitCast(tag, hn::ConvertInRangeTo(hn::RebindToSigned<Tag>(),
                                                 hn::Max(bits, hn::Set(tag, kBitsOfLowestBound))));
  };
  for (size_t block = 0; block < sums.size(); ++block) {
    size_t at = block * kLogitBlock;
    const size_t end = std::min(at + kLogitBlock, logits.size());
    Floats even = hn::Zero(tag);
    Floats odd = hn::Zero(tag);
    for (; at + 2 * lanes <= end; at += 2 * lanes) {
      even = hn::Add(even, bound(hn::LoadU(tag, &logits[at])));
      odd = hn::Add(odd, bound(hn::LoadU(tag, &logits[at + lanes])));
    }
    for (; at < end; at += lanes) even = hn::Add(even, bound(LoadRest(logits.first(end), at)));
    sums[block] = hn::ReduceSum(tag, hn::Add(even, odd));
  }
}

}  // namespace berth::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth {

HWY_EXPORT(Highest);
HWY_EXPORT(Find);
HWY_EXPORT(Sum);
HWY_EXPORT(SumBounds);

float HighestLogit(std::span<const float> logits) { return HWY_DYNAMIC_DISPATCH(Highest)(logits); }

size_t FindLogit(std::span<const float> logits, size_t from, float least) {
  return HWY_DYNAMIC_DISPATCH(Find)(logits, from, least);
}

void SumWeights(std::span<const float> logits, float highest, float scale, std::span<float> sums) {
  HWY_DYNAMIC_DISPATCH(Sum)(logits, highest, scale, sums);
}

void SumWeightBounds(std::span<const float> logits, float highest, float scale,
                     std::span<float> sums) {
  HWY_DYNAMIC_DISPATCH(SumBounds)(logits, highest, scale, sums);
}

}  // namespace berth
#endif
