// Along each axis, the points are 0, 1, -1, 2, -2 and infinity. The weights are a polynomial that
// is evaluated there. Its values are scaled only in the last transform, which has fewer to scale.

#include "kernels/cpu/winograd_transforms.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/winograd_transforms.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.

constexpr size_t kSide = WinogradTransforms::kSide;
constexpr size_t kTileSide = WinogradTransforms::kTileSide;

// a + factor * b
HWY_INLINE Floats Plus(Floats a, float factor, Floats b) { return hn::MulAdd(All(factor), b, a); }

HWY_INLINE void SpreadInputs(const Floats (&x)[kSide], Floats (&out)[kSide]) {
  const Floats even_at_one = Plus(x[4], -4, x[2]);
  const Floats odd_at_one = Plus(x[3], -4, x[1]);
  const Floats even_at_two = hn::Sub(x[4], x[2]);
  const Floats odd_at_two = hn::Sub(x[3], x[1]);
  out[0] = Plus(even_at_two, 4, hn::Sub(x[0], x[2]));
  out[1] = hn::Add(even_at_one, odd_at_one);
  out[2] = hn::Sub(even_at_one, odd_at_one);
  out[3] = Plus(even_at_two, 2, odd_at_two);
  out[4] = Plus(even_at_two, -2, odd_at_two);
  out[5] = Plus(hn::Sub(x[5], x[3]), -4, odd_at_two);
}

HWY_INLINE void GatherResults(const Floats (&x)[kSide], Floats (&out)[kTileSide]) {
  const Floats even_at_one = hn::Mul(hn::Add(x[1], x[2]), All(-1.0F / 6));
  const Floats odd_at_one = hn::Mul(hn::Sub(x[1], x[2]), All(-1.0F / 6));
  const Floats even_at_two = hn::Add(x[3], x[4]);
  const Floats odd_at_two = hn::Sub(x[3], x[4]);
  out[0] = Plus(Plus(even_at_one, 1.0F / 24, even_at_two), 0.25F, x[0]);
  out[1] = Plus(odd_at_one, 1.0F / 12, odd_at_two);
  out[2] = Plus(even_at_one, 1.0F / 6, even_at_two);
  out[3] = hn::Add(Plus(odd_at_one, 1.0F / 3, odd_at_two), x[5]);
}

void TransformInput(const float* const* pixels, size_t channels, float* points,
                    size_t point_stride) {
  for (size_t channel = 0; channel < channels; channel += kLanes) {
    Floats rows[kSide][kSide];
    Floats line[kSide];
    for (size_t row = 0; row < kSide; ++row) {
      HWY_UNROLL(6)
      for (size_t i = 0; i < kSide; ++i)
        line[i] = hn::LoadU(kFloats, pixels[row * kSide + i] + channel);
      SpreadInputs(line, rows[row]);
    }
    for (size_t column = 0; column < kSide; ++column) {
      Floats spread[kSide];
      HWY_UNROLL(6)
      for (size_t i = 0; i < kSide; ++i) line[i] = rows[i][column];
      SpreadInputs(line, spread);
      HWY_UNROLL(6)
      for (size_t i = 0; i < kSide; ++i)
        hn::Store(spread[i], kFloats, points + (i * kSide + column) * point_stride + channel);
    }
  }
}

void TransformWeights(const float* panel, size_t channels, size_t row, float* points,
                      size_t point_stride) {
  constexpr float kPointOfRow[kSide] = {0, 1, -1, 2, -2, 0};
  const float point = kPointOfRow[row];
  const size_t tap = channels * kPanelRows;
  // The value at infinity is the last coefficient.
  if (row + 1 == kSide) panel += 6 * tap;
  for (size_t at = 0; at < tap; at += kLanes) {
    Floats x[3];
    HWY_UNROLL(6)
    for (size_t i = 0; i < 3; ++i) {
      const float* top = panel + i * tap + at;
      x[i] = hn::Load(kFloats, top);
      if (point == 0) continue;
      x[i] = Plus(x[i], point,
                  Plus(hn::Load(kFloats, top + 3 * tap), point, hn::Load(kFloats, top + 6 * tap)));
    }
    const Floats even_at_one = hn::Add(x[0], x[2]);
    const Floats even_at_two = Plus(x[0], 4, x[2]);
    const Floats spread[kSide] = {x[0],
                                  hn::Add(even_at_one, x[1]),
                                  hn::Sub(even_at_one, x[1]),
                                  Plus(even_at_two, 2, x[1]),
                                  Plus(even_at_two, -2, x[1]),
                                  x[2]};
    HWY_UNROLL(6)
    for (size_t i = 0; i < kSide; ++i)
      hn::Store(spread[i], kFloats, points + i * point_stride + at);
  }
}

void TransformOutput(const float* points, size_t point_stride, const PanelProduct& tile,
                     size_t height, size_t width, size_t row_stride) {
  const Floats least = All(tile.least);
  const Floats most = All(tile.most);
  for (size_t lane = 0; lane < tile.end_column; lane += kLanes) {
    const size_t left = tile.end_column - lane;
    const Floats bias = tile.bias != nullptr ? LoadUpTo(tile.bias + lane, left) : hn::Zero(kFloats);
    Floats columns[kSide][kTileSide];
    Floats line[kSide];
    for (size_t column = 0; column < kSide; ++column) {
      HWY_UNROLL(6)
      for (size_t i = 0; i < kSide; ++i)
        line[i] = hn::Load(kFloats, points + (i * kSide + column) * point_stride + lane);
      GatherResults(line, columns[column]);
    }
    for (size_t row = 0; row < height; ++row) {
      Floats results[kTileSide];
      HWY_UNROLL(6)
      for (size_t i = 0; i < kSide; ++i) line[i] = columns[i][row];
      GatherResults(line, results);
      for (size_t i = 0; i < width; ++i) {
        const size_t at = row * row_stride + i * tile.stride + lane;
        Floats result = hn::Add(results[i], bias);
        if (tile.residual != nullptr) result = hn::Add(result, LoadUpTo(tile.residual + at, left));
        StoreUpTo(Clip(result, least, most), tile.out + at, left);
      }
    }
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

const WinogradTransforms* Transforms() {
  static constexpr WinogradTransforms kTransforms = {TransformInput, TransformWeights,
                                                     TransformOutput};
  return &kTransforms;
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(Transforms);

const WinogradTransforms& WinogradTransforms::Current() {
  return *HWY_DYNAMIC_DISPATCH(Transforms)();
}

}  // namespace berth::cpu
#endif  // HWY_ONCE
