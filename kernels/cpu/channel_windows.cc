// window_pool and depthwise convolution, in which a vector covers many channels of one pixel.

#include <algorithm>
#include <cmath>

#include "kernels/cpu/function.h"
#include "kernels/cpu/general_ops.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/windows.h"
#include "kernels/tensor.h"

namespace berth::cpu {
namespace {

// So many products of an i8 and a byte add up exactly in an f32.
constexpr size_t kMostDepthwiseTaps = 512;

struct PoolScratch {
  PoolScratch(const Command& command, ScratchCutter& cutter)
      : sources(cutter.ForEachThread<const float*>(Windows(command).taps())) {}

  ScratchCutter::PerThread<const float*> sources;
};

// How many of a window's elements are not past the last pad.
int64_t PaddedTaps(const WindowAxis& axis, int64_t output) {
  const int64_t room = axis.inputs + axis.pad_after - axis.Position(output, 0);
  return std::clamp<int64_t>((room + axis.dilation - 1) / axis.dilation, 0, axis.window);
}

class Depthwise {
 public:
  Depthwise(const Command& command, ScratchCutter& cutter)
      : windows_(command),
        channels_(command.dimension(BERTH_CONVOLUTION_X, 3)),
        sources_(cutter.ForEachThread<const float*>(windows_.taps())),
        weights_(cutter.Shared<float>(windows_.taps() * channels_)),
        zeros_(cutter.Shared<float>(channels_)),
        levels_(cutter.Shared<float>(command.has(BERTH_CONVOLUTION_QUANTIZATION)
                                         ? ElementCount(command.tensor(BERTH_CONVOLUTION_X))
                                         : 0)) {}

  void Run(const Call& call) const {
    UnpackWeights(call);
    std::fill_n(zeros_, channels_, 0);
    const float* quantization = call.Find(BERTH_CONVOLUTION_QUANTIZATION);
    if (quantization != nullptr) Quantize(call, quantization[0], quantization[1]);
    const float* x = quantization != nullptr ? levels_ : call.Find(BERTH_CONVOLUTION_X);
    const float* scales = call.Find(BERTH_CONVOLUTION_SCALES);
    const float* bias = call.Find(BERTH_CONVOLUTION_BIAS);
    const float* residual = call.Find(BERTH_CONVOLUTION_RESIDUAL);
    auto* results = call.Find<float>(BERTH_CONVOLUTION_OUT);
    const VectorLoops& loops = VectorLoops::Current();
    const MapLoop add = loops.maps[BERTH_FUNCTION_ADD];
    const RealFunction function(call.command);
    ForEachRange(call, windows_.pixels(), channels_ * 4,
                 [&](size_t first, size_t end, size_t thread) {
                   Windows::Place place = windows_.PlaceOf(first);
                   for (size_t pixel = first; pixel < end; ++pixel, windows_.Advance(place)) {
                     const float** next = sources_[thread];
                     windows_.ForEachTap(place, [&](int64_t source) {
                       *next++ = source != Windows::kOutside ? x + source * channels_ : zeros_;
                     });
                     float* out = results + pixel * channels_;
                     loops.sum({sources_[thread], next}, weights_, channels_, out);
                     for (size_t i = 0; scales != nullptr && i < channels_; ++i)
                       out[i] *= quantization[0] * scales[i];
                     if (bias != nullptr) add(out, bias, 0, 0, channels_, out);
                   }
                   float* out = results + first * channels_;
                   const size_t count = (end - first) * channels_;
                   if (residual != nullptr)
                     add(out, residual + first * channels_, 0, 0, count, out);
                   function.Apply(out, nullptr, count, out);
                 });
  }

 private:
  // As f32, tap by tap.
  void UnpackWeights(const Call& call) const {
    const size_t taps = windows_.taps();
    ForEachRange(call, channels_, 32 * taps, [&](size_t first, size_t end, size_t /*thread*/) {
      std::array<float, kMostDepthwiseTaps> row;
      for (size_t channel = first; channel < end; ++channel) {
        UnpackRow(call.command.tensor(BERTH_CONVOLUTION_WEIGHT),
                  call.Find<const std::byte>(BERTH_CONVOLUTION_WEIGHT), channel,
                  {row.data(), taps});
        for (size_t tap = 0; tap < taps; ++tap) weights_[tap * channels_ + channel] = row[tap];
      }
    });
  }

  // Each level less the zero point, as an f32.
  void Quantize(const Call& call, float step, float zero_point) const {
    const VectorLoops& loops = VectorLoops::Current();
    const float* x = call.Find(BERTH_CONVOLUTION_X);
    const size_t count = ElementCount(call.command.tensor(BERTH_CONVOLUTION_X));
    ForEachRange(call, count, 1, [&](size_t first, size_t end, size_t /*thread*/) {
      float* levels = levels_ + first;
      for (size_t i = 0; i < end - first; ++i) levels[i] = x[first + i] / step;
      loops.maps[BERTH_FUNCTION_QUANTIZE](levels, nullptr, 1, -zero_point, end - first, levels);
    });
  }

  Windows windows_;
  size_t channels_;
  ScratchCutter::PerThread<const float*> sources_;
  float* weights_;
  float* zeros_;
  float* levels_;
};

}  // namespace

uint64_t WindowPoolScratchBytes(const Command& command, size_t threads) {
  return BytesOf<PoolScratch>(command, threads);
}

void WindowPool(const Call& call) {
  const Command& command = call.command;
  ScratchCutter cutter(call);
  const PoolScratch scratch(command, cutter);
  const Windows windows(command);
  const size_t channels = command.dimension(BERTH_UNARY_X, 3);
  const float* x = call.Find(BERTH_UNARY_X);
  const VectorLoops& loops = VectorLoops::Current();
  ForEachRange(call, windows.pixels(), channels * 4, [&](size_t first, size_t end, size_t thread) {
    Windows::Place place = windows.PlaceOf(first);
    for (size_t pixel = first; pixel < end; ++pixel, windows.Advance(place)) {
      const float** next = scratch.sources[thread];
      windows.ForEachTap(place, [&](int64_t source) {
        if (source != Windows::kOutside) *next++ = x + source * channels;
      });
      const std::span<const float* const> sources(scratch.sources[thread], next);
      float* out = call.Find<float>(BERTH_UNARY_OUT) + pixel * channels;
      if (command.attributes[BERTH_AVERAGE] == 0) {
        loops.maximum(sources, channels, out);
        continue;
      }
      loops.sum(sources, nullptr, channels, out);
      const int64_t count =
          command.attributes[BERTH_COUNT_PADS] == 0
              ? std::ssize(sources)
              : PaddedTaps(windows.rows(), place.row) * PaddedTaps(windows.columns(), place.column);
      const auto divisor = static_cast<float>(std::max<int64_t>(count, 1));
      for (size_t i = 0; i < channels; ++i) out[i] /= divisor;
    }
  });
}

bool IsDepthwise(const Command& convolution) {
  const auto groups = static_cast<size_t>(convolution.attributes[BERTH_GROUPS]);
  return groups > 1 && convolution.dimension(BERTH_CONVOLUTION_X, 3) == groups &&
         convolution.dimension(BERTH_CONVOLUTION_WEIGHT, 0) == groups &&
         convolution.dimension(BERTH_CONVOLUTION_WEIGHT, 1) <= kMostDepthwiseTaps;
}

uint64_t DepthwiseScratchBytes(const Command& command, size_t threads) {
  return BytesOf<Depthwise>(command, threads);
}

void DepthwiseConvolution(const Call& call) {
  ScratchCutter cutter(call);
  Depthwise(call.command, cutter).Run(call);
}

}  // namespace berth::cpu
