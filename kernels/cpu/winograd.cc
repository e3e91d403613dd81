// 3 by 3 convolutions of many f32 channels, with a quarter of the products. A task takes a block
// of tiles through one panel of weights. It transforms the panel itself, since storing transformed
// weights would take four times the memory, and longer to read.

#include <algorithm>
#include <array>

#include "kernels/cpu/function.h"
#include "kernels/cpu/general_ops.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/winograd_transforms.h"
#include "kernels/window.h"

namespace berth::cpu {
namespace {

constexpr size_t kTileSide = WinogradTransforms::kTileSide;
constexpr size_t kSide = WinogradTransforms::kSide;
constexpr size_t kPoints = WinogradTransforms::kPoints;
constexpr size_t kMostTiles = 8 * kProductRows;
// Keeps the points out of each other's cache sets.
constexpr size_t kGap = kAlignment / sizeof(float);

class Winograd {
 public:
  Winograd(const Command& command, ScratchCutter& cutter)
      : axes_(WindowOf(command)),
        height_(command.dimension(BERTH_CONVOLUTION_OUT, 1)),
        width_(command.dimension(BERTH_CONVOLUTION_OUT, 2)),
        channels_(command.dimension(BERTH_CONVOLUTION_X, 3)),
        outputs_(command.dimension(BERTH_CONVOLUTION_OUT, 3)),
        tiles_down_(DivideRoundingUp(height_, kTileSide)),
        tiles_across_(DivideRoundingUp(width_, kTileSide)),
        tiles_(command.dimension(BERTH_CONVOLUTION_X, 0) * tiles_down_ * tiles_across_),
        blocks_(DivideRoundingUp(tiles_, channels_ <= 128 ? kMostTiles : 32)),
        block_tiles_(DivideRoundingUp(tiles_, blocks_)),
        input_stride_(block_tiles_ * channels_ + kGap),
        weight_stride_(channels_ * kMostPanelRows + kGap),
        sum_stride_(block_tiles_ * kMostPanelRows + kGap),
        prepared_(cutter),
        zeros_(cutter.Shared<float>(channels_)),
        inputs_(cutter.ForEachThread<float>(kPoints * input_stride_)),
        weights_(cutter.ForEachThread<float>(kSide * weight_stride_)),
        sums_(cutter.ForEachThread<float>(kPoints * sum_stride_)) {}

  void Run(const Call& call) const {
    const size_t panel_width = CurrentInstructionSet().panel_rows;
    const size_t panels = DivideRoundingUp(outputs_, panel_width);
    std::fill_n(zeros_, channels_, 0);
    prepared_.Forget(call.pool.threads());
    call.pool.Run(blocks_ * panels, [&](size_t index, size_t thread) {
      const size_t block = index / panels;
      const size_t first = tiles_ * block / blocks_;
      const Task task = {.first_tile = first,
                         .tiles = tiles_ * (block + 1) / blocks_ - first,
                         .column = index % panels * panel_width,
                         .panel_width = panel_width,
                         .thread = thread};
      if (prepared_.Changes(thread, block)) TransformInputs(call, task);
      MultiplyPoints(call, task);
      StoreResults(call, task);
    });
  }

 private:
  struct Task {
    size_t first_tile;
    size_t tiles;
    size_t column;
    size_t panel_width;
    size_t thread;
  };
  // Of a tile's first result.
  struct Corner {
    size_t image;
    size_t row;
    size_t column;
  };

  Corner CornerOf(size_t tile) const {
    return {tile / tiles_across_ / tiles_down_, tile / tiles_across_ % tiles_down_ * kTileSide,
            tile % tiles_across_ * kTileSide};
  }

  size_t OffsetOf(const Corner& corner) const {
    return ((corner.image * height_ + corner.row) * width_ + corner.column) * outputs_;
  }

  void TransformInputs(const Call& call, const Task& task) const {
    const auto height = static_cast<size_t>(axes_[0].inputs);
    const auto width = static_cast<size_t>(axes_[1].inputs);
    const float* x = call.Find(BERTH_CONVOLUTION_X);
    for (size_t tile = 0; tile < task.tiles; ++tile) {
      const Corner corner = CornerOf(task.first_tile + tile);
      std::array<const float*, kPoints> pixels;
      for (size_t i = 0; i < kPoints; ++i) {
        // A position in the first pad becomes a huge one.
        const size_t row = corner.row + i / kSide - axes_[0].pad_before;
        const size_t column = corner.column + i % kSide - axes_[1].pad_before;
        pixels[i] = row < height && column < width
                        ? x + ((corner.image * height + row) * width + column) * channels_
                        : zeros_;
      }
      transforms_.input(pixels.data(), channels_, inputs_[task.thread] + tile * channels_,
                        input_stride_);
    }
  }

  void MultiplyPoints(const Call& call, const Task& task) const {
    const auto bytes = [](const float* floats) {
      return reinterpret_cast<const std::byte*>(floats);
    };
    const size_t tap_floats = channels_ * task.panel_width;
    const float* weights = call.Find(BERTH_CONVOLUTION_WEIGHT);
    const float* panel = weights + task.column * 9 * channels_;
    const float* next =
        task.column + task.panel_width < outputs_ ? panel + 9 * tap_floats : weights;
    std::array<const std::byte*, kMostTiles> sources;
    for (size_t tile = 0; tile < task.tiles; ++tile)
      sources[tile] = bytes(inputs_[task.thread] + tile * channels_);
    PanelProduct product = {.sources = sources.data(),
                            .rows = task.tiles,
                            .words = channels_,
                            .end_column = task.panel_width,
                            .stride = task.panel_width};
    for (size_t point = 0; point < kPoints; ++point) {
      if (point % kSide == 0)
        transforms_.weights(panel, channels_, point / kSide, weights_[task.thread], weight_stride_);
      product.source_offset = point * input_stride_ * sizeof(float);
      product.panel = bytes(weights_[task.thread] + point % kSide * weight_stride_);
      const size_t share = 9 * tap_floats / kPoints;
      product.ahead[0] = std::as_bytes(std::span(next + point * share, share));
      product.ahead[1] = std::as_bytes(std::span(
          inputs_[task.thread] + (point + 1) % kPoints * input_stride_, task.tiles * channels_));
      product.out = sums_[task.thread] + point * sum_stride_;
      Multiply(product);
      for (size_t tile = point; tile < task.tiles; tile += kPoints) FetchResults(call, task, tile);
    }
  }

  // Asks for the memory that a tile's results go to.
  void FetchResults(const Call& call, const Task& task, size_t tile) const {
    const Corner corner = CornerOf(task.first_tile + tile);
    const float* out = call.Find(BERTH_CONVOLUTION_OUT) + OffsetOf(corner) + task.column;
    for (size_t i = 0; i < kTileSide * kTileSide; ++i) {
      for (size_t lane = 0; lane < task.panel_width; lane += kGap)
        __builtin_prefetch(out + (i / kTileSide * width_ + i % kTileSide) * outputs_ + lane, 1, 2);
    }
  }

  void StoreResults(const Call& call, const Task& task) const {
    const RealFunction function(call.command);
    const float* bias = call.Find(BERTH_CONVOLUTION_BIAS);
    const float* residual = call.Find(BERTH_CONVOLUTION_RESIDUAL);
    PanelProduct results = {.end_column = std::min(task.panel_width, outputs_ - task.column),
                            .bias = bias != nullptr ? bias + task.column : nullptr,
                            .stride = outputs_};
    const bool is_finished = function.IsClamp(results.least, results.most);
    for (size_t tile = 0; tile < task.tiles; ++tile) {
      const Corner corner = CornerOf(task.first_tile + tile);
      const size_t at = OffsetOf(corner) + task.column;
      const size_t height = std::min(kTileSide, height_ - corner.row);
      const size_t width = std::min(kTileSide, width_ - corner.column);
      results.out = call.Find<float>(BERTH_CONVOLUTION_OUT) + at;
      results.residual = residual != nullptr ? residual + at : nullptr;
      transforms_.output(sums_[task.thread] + tile * task.panel_width, sum_stride_, results, height,
                         width, width_ * outputs_);
      for (size_t i = 0; !is_finished && i < height * width; ++i) {
        float* out = results.out + (i / width * width_ + i % width) * outputs_;
        function.Apply(out, nullptr, results.end_column, out);
      }
    }
  }

  const WinogradTransforms& transforms_ = WinogradTransforms::Current();
  std::array<WindowAxis, 2> axes_;
  size_t height_;  // Of the result.
  size_t width_;
  size_t channels_;
  size_t outputs_;
  size_t tiles_down_;
  size_t tiles_across_;
  size_t tiles_;
  size_t blocks_;
  size_t block_tiles_;
  // From one point to the next.
  size_t input_stride_;
  size_t weight_stride_;
  size_t sum_stride_;
  PreparedItems prepared_;
  float* zeros_;
  ScratchCutter::PerThread<float> inputs_;
  ScratchCutter::PerThread<float> weights_;  // One row of points.
  ScratchCutter::PerThread<float> sums_;
};

}  // namespace

// The batch has no say in this, or it would change an image's results.
bool SuitsWinograd(const Command& convolution) {
  const size_t channels = convolution.dimension(BERTH_CONVOLUTION_X, 3);
  return convolution.tensor(BERTH_CONVOLUTION_WEIGHT).type == BERTH_TYPE_F32 &&
         convolution.attributes[BERTH_GROUPS] == 1 && channels >= 64 &&
         channels % WinogradTransforms::kChannelStep == 0 &&
         convolution.dimension(BERTH_CONVOLUTION_WEIGHT, 0) >= 32 &&
         std::ranges::all_of(WindowOf(convolution), [](const WindowAxis& axis) {
           return axis.window == 3 && axis.stride == 1 && axis.dilation == 1 &&
                  axis.input_dilation == 1 && axis.outputs() >= 7;
         });
}

uint64_t WinogradScratchBytes(const Command& command, size_t threads) {
  return BytesOf<Winograd>(command, threads);
}

void WinogradConvolution(const Call& call) {
  ScratchCutter cutter(call);
  Winograd(call.command, cutter).Run(call);
}

}  // namespace berth::cpu
