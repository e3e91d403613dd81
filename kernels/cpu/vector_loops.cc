#include "kernels/cpu/vector_loops.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_loops.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

// An array's last, partial vector. These are apart from the loops to keep their code small.
HWY_NOINLINE Floats LoadLast(const float* from, size_t count) {
  return hn::LoadN(kFloats, from, count);
}
HWY_NOINLINE void StoreLast(Floats values, float* to, size_t count) {
  hn::StoreN(values, kFloats, to, count);
}

template <uint32_t kId>
void Map(const float* a, const float* b, float alpha, float beta, size_t count, float* out) {
  if (kId < BERTH_FUNCTION_ADD) b = a;
  size_t i = 0;
  HWY_UNROLL(1)
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(
        Apply<kId>(hn::LoadU(kFloats, a + i), hn::LoadU(kFloats, b + i), All(alpha), All(beta)),
        kFloats, out + i);
  }
  if (i == count) return;
  StoreLast(
      Apply<kId>(LoadLast(a + i, count - i), LoadLast(b + i, count - i), All(alpha), All(beta)),
      out + i, count - i);
}

template <uint32_t... kIds>
constexpr decltype(VectorLoops::maps) MapsOf() {
  decltype(VectorLoops::maps) maps{};
  ((maps[kIds] = Map<kIds>), ...);
  return maps;
}

void Select(const float* truths, const float* b, const float* c, size_t count, float* out) {
  for (size_t i = 0; i < count; i += kLanes) {
    const size_t left = count - i;
    const auto is_false = hn::Eq(hn::BitCast(kInts, LoadUpTo(truths + i, left)), hn::Zero(kInts));
    StoreUpTo(hn::IfThenElse(hn::RebindMask(kFloats, is_false), LoadUpTo(c + i, left),
                             LoadUpTo(b + i, left)),
              out + i, left);
  }
}

bool Softmax(const float* x, size_t count, float scale, bool takes_log, float* out) {
  const size_t whole = count / kLanes * kLanes;
  const auto in_last = hn::FirstN(kFloats, count - whole);
  const Floats last = hn::IfThenElse(in_last, LoadUpTo(x + whole, count - whole), All(-INFINITY));
  // A NaN may be missed here, and then shows in the total.
  Floats highest = last;
  for (size_t i = 0; i < whole; i += kLanes) highest = hn::Max(highest, hn::LoadU(kFloats, x + i));
  highest = hn::MaxOfLanes(kFloats, highest);
  const auto is_masked = [](float score) { return score == -INFINITY; };
  const bool has_weight = !is_masked(hn::GetLane(highest)) || !std::all_of(x, x + count, is_masked);

  Floats total = hn::Zero(kFloats);
  // Adds to the total, and gives what the last pass needs.
  const auto weigh = [&](Floats score, auto counts) HWY_ATTR {
    score = hn::Mul(hn::Sub(score, highest), All(scale));
    // Anything lower would slow later sums with denormals.
    const Floats weight = hn::IfThenZeroElse(hn::Lt(score, All(-80)), Exp(score));
    total = hn::Add(total, hn::IfThenElseZero(counts, weight));
    return takes_log ? score : weight;
  };
  for (size_t i = 0; i < whole; i += kLanes)
    hn::StoreU(weigh(hn::LoadU(kFloats, x + i), hn::FirstN(kFloats, kLanes)), kFloats, out + i);
  const Floats last_weights = weigh(last, in_last);
  const float sum = hn::ReduceSum(kFloats, total);
  const Floats factor = All(takes_log ? 1 : 1 / sum);
  const Floats addend = All(takes_log ? -std::log(sum) : 0);
  for (size_t i = 0; i < whole; i += kLanes)
    hn::StoreU(hn::MulAdd(hn::LoadU(kFloats, out + i), factor, addend), kFloats, out + i);
  StoreUpTo(hn::MulAdd(last_weights, factor, addend), out + whole, count - whole);
  return has_weight;
}

void Transpose(const float* x, ptrdiff_t x_stride, size_t rows, size_t columns, float* out,
               ptrdiff_t out_stride) {
  const hn::Full128<float> four;
  const auto height = static_cast<ptrdiff_t>(rows);
  const auto width = static_cast<ptrdiff_t>(columns);
  ptrdiff_t column = 0;
  for (; column + 4 <= width; column += 4) {
    for (ptrdiff_t row = 0; row + 4 <= height; row += 4) {
      const float* from = x + row * x_stride + column;
      float* to = out + column * out_stride + row;
      const auto a = hn::LoadU(four, from);
      const auto b = hn::LoadU(four, from + x_stride);
      const auto c = hn::LoadU(four, from + 2 * x_stride);
      const auto d = hn::LoadU(four, from + 3 * x_stride);
      const auto low_ac = hn::InterleaveLower(four, a, c);
      const auto low_bd = hn::InterleaveLower(four, b, d);
      const auto high_ac = hn::InterleaveUpper(four, a, c);
      const auto high_bd = hn::InterleaveUpper(four, b, d);
      hn::StoreU(hn::InterleaveLower(four, low_ac, low_bd), four, to);
      hn::StoreU(hn::InterleaveUpper(four, low_ac, low_bd), four, to + out_stride);
      hn::StoreU(hn::InterleaveLower(four, high_ac, high_bd), four, to + 2 * out_stride);
      hn::StoreU(hn::InterleaveUpper(four, high_ac, high_bd), four, to + 3 * out_stride);
    }
  }
  for (ptrdiff_t row = column < width ? 0 : height / 4 * 4; row < height; ++row) {
    HWY_UNROLL(1)
    for (ptrdiff_t i = row < height / 4 * 4 ? column : 0; i < width; ++i)
      out[i * out_stride + row] = x[row * x_stride + i];
  }
}

void MaximumOf(std::span<const float* const> sources, size_t count, float* out) {
  for (size_t i = 0; i < count; i += kLanes) {
    Floats highest = All(-INFINITY);
    for (const float* source : sources) highest = Maximum(highest, LoadUpTo(source + i, count - i));
    StoreUpTo(highest, out + i, count - i);
  }
}

void SumOf(std::span<const float* const> sources, const float* weights, size_t count, float* out) {
  for (size_t i = 0; i < count; i += kLanes) {
    Floats sum = hn::Zero(kFloats);
    for (size_t at = i; const float* source : sources) {
      sum = hn::MulAdd(LoadUpTo(source + i, count - i),
                       weights != nullptr ? LoadUpTo(weights + at, count - i) : All(1), sum);
      at += count;
    }
    StoreUpTo(sum, out + i, count - i);
  }
}

void RoundToBf16(const float* x, size_t count, uint16_t* out) {
  const hn::Rebind<hwy::bfloat16_t, FloatTag> narrow;
  const hn::Rebind<uint16_t, FloatTag> bits;
  for (size_t i = 0; i < count; i += kLanes) {
    hn::StoreN(hn::BitCast(bits, hn::DemoteTo(narrow, LoadUpTo(x + i, count - i))), bits, out + i,
               count - i);
  }
}

bool RoundToBytes(const float* x, size_t count, float step, float zero_point, uint8_t* out) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  auto nans = hn::MaskFalse(kFloats);
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats level =
        hn::Add(hn::Round(hn::Div(LoadUpTo(x + i, count - i), All(step))), All(zero_point));
    nans = hn::Or(nans, hn::IsNaN(level));
    // Adding 2^23 leaves a small whole number in the low bits.
    const Floats shifted = hn::Add(hn::Clamp(level, All(0), All(255)), All(0x1p23F));
    const auto narrowed =
        hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<FloatTag>(), shifted));
    count - i >= kLanes ? hn::StoreU(narrowed, bytes, out + i)
                        : hn::StoreN(narrowed, bytes, out + i, count - i);
  }
  return !hn::AllFalse(kFloats, nans);
}

}  // namespace

const VectorLoops* Loops() {
  static constexpr VectorLoops kLoops = {
      .maps = MapsOf<BERTH_FUNCTION_ABS, BERTH_FUNCTION_SQRT, BERTH_FUNCTION_EXP,
                     BERTH_FUNCTION_TANH, BERTH_FUNCTION_ERF, BERTH_FUNCTION_SIGMOID,
                     BERTH_FUNCTION_RELU, BERTH_FUNCTION_LEAKY_RELU, BERTH_FUNCTION_CLIP,
                     BERTH_FUNCTION_HARD_SIGMOID, BERTH_FUNCTION_HARD_SWISH, BERTH_FUNCTION_SILU,
                     BERTH_FUNCTION_GELU_TANH, BERTH_FUNCTION_GELU_ERF, BERTH_FUNCTION_QUANTIZE,
                     BERTH_FUNCTION_ADD, BERTH_FUNCTION_SUBTRACT, BERTH_FUNCTION_MULTIPLY,
                     BERTH_FUNCTION_DIVIDE, BERTH_FUNCTION_MINIMUM, BERTH_FUNCTION_MAXIMUM,
                     BERTH_FUNCTION_EQUAL, BERTH_FUNCTION_LESS, BERTH_FUNCTION_LESS_EQUAL,
                     BERTH_FUNCTION_BIT_AND, BERTH_FUNCTION_BIT_OR, BERTH_FUNCTION_BIT_XOR>(),
      .select = Select,
      .softmax = Softmax,
      .transpose = Transpose,
      .maximum = MaximumOf,
      .sum = SumOf,
      .round_to_bf16 = RoundToBf16,
      .round_to_bytes = RoundToBytes};
  return &kLoops;
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(Loops);

const VectorLoops& VectorLoops::Current() { return *HWY_DYNAMIC_DISPATCH(Loops)(); }

}  // namespace berth::cpu
#endif  // HWY_ONCE
