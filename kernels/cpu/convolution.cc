// Convolution as a product of windows and weights. A task takes a block of pixels through one
// panel of weights. It reads a window through a pointer to each of its pixels. Only where a pixel
// has few channels does it copy the block's windows first.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "kernels/cpu/function.h"
#include "kernels/cpu/general_ops.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/panel_product.h"
#include "kernels/cpu/windows.h"
#include "kernels/tensor.h"

namespace berth::cpu {
namespace {

constexpr size_t kMostPointers = 1 << 14;

class Convolver {
 public:
  Convolver(const Command& command, ScratchCutter& cutter)
      : windows_(command),
        weight_(command.tensor(BERTH_CONVOLUTION_WEIGHT)),
        element_bytes_(FindElementType(weight_.type)->block_bytes),
        groups_(static_cast<size_t>(command.attributes[BERTH_GROUPS])),
        outputs_(weight_.dimensions[0]),
        pixel_bytes_(command.dimension(BERTH_CONVOLUTION_X, 3) * element_bytes_),
        group_bytes_(pixel_bytes_ / groups_),
        patch_bytes_(RoundUp<size_t>(RowBytes(weight_), kWordBytes)),
        copies_(group_bytes_ % kWordBytes != 0 || (group_bytes_ < 32 && windows_.taps() > 1)),
        segments_(Segments()),
        block_rows_(BlockPixels()),
        prepared_(cutter),
        sources_(cutter.ForEachThread<const std::byte*>(segments_ * block_rows_)),
        patches_(cutter.ForEachThread<std::byte>(copies_ ? patch_bytes_ * block_rows_ : 0)),
        pad_(cutter.Shared<std::byte>(pixel_bytes_)),
        rounded_(cutter.Shared<std::byte>(weight_.type == BERTH_TYPE_F32
                                              ? 0
                                              : ElementCount(command.tensor(BERTH_CONVOLUTION_X)) *
                                                    element_bytes_)) {}

  void Run(const Call& call) const {
    const RealFunction function(call.command);
    PanelProduct common = {.type = weight_.type,
                           .segments = segments_,
                           .words = patch_bytes_ / segments_ / kWordBytes,
                           .stride = outputs_};
    const bool is_finished = Fuse(function, common);
    const bool has_lost_nan = RoundInput(call, common);
    std::memset(pad_, common.zero_point, pixel_bytes_);
    const std::byte* x =
        weight_.type == BERTH_TYPE_F32 ? call.Find<const std::byte>(BERTH_CONVOLUTION_X) : rounded_;

    const size_t width = CurrentInstructionSet().panel_rows;
    const size_t group_outputs = outputs_ / groups_;
    // A group that starts inside a panel may touch one more.
    const size_t panels = DivideRoundingUp(group_outputs, width) +
                          (groups_ > 1 && group_outputs % width != 0 ? 1 : 0);
    prepared_.Forget(call.pool.threads());
    const size_t blocks = DivideRoundingUp(windows_.pixels(), block_rows_);
    call.pool.Run(blocks * groups_ * panels, [&](size_t task, size_t thread) {
      const size_t block = task / panels / groups_;
      const size_t group = task / panels % groups_;
      const size_t column = (group * group_outputs / width + task % panels) * width;
      if (column >= (group + 1) * group_outputs) return;
      const size_t first = block * block_rows_;
      PanelProduct product = common;
      product.rows = std::min(block_rows_, windows_.pixels() - first);
      product.sources = sources_[thread];
      product.source_offset = copies_ ? 0 : group * group_bytes_;
      if (prepared_.Changes(thread, copies_ ? task / panels : block)) {
        copies_ ? CopyWindows(x + group * group_bytes_, first, product.rows, thread)
                : PointAtWindows(x, first, product.rows, thread);
      }
      product.first_column = std::max(column, group * group_outputs) - column;
      product.end_column = std::min(width, (group + 1) * group_outputs - column);
      Locate(call, first, column, width, product);
      if (HasResidentWeights() && groups_ == 1)
        FetchNextBlock(call, x, first, task % panels, panels, product);
      Multiply(product);
      for (size_t row = 0; !is_finished && row < product.rows; ++row) {
        float* out = product.out + row * outputs_ + product.first_column;
        function.Apply(out, nullptr, product.end_column - product.first_column, out);
      }
    });
    if (has_lost_nan) RestoreNans(call);
  }

 private:
  // Windows that are copied are still read in place, row by row, where a row is whole words.
  size_t Segments() const {
    if (!copies_) return windows_.taps();
    return group_bytes_ * windows_.columns().window % kWordBytes == 0 ? windows_.rows().window : 1;
  }

  bool HasResidentWeights() const { return outputs_ * patch_bytes_ <= kResidentBytes; }

  size_t BlockPixels() const {
    const size_t row_bytes = copies_ ? patch_bytes_ : std::min(patch_bytes_, 2 * group_bytes_);
    // With weights that stay in the cache, small blocks write their results while they are there
    // too.
    const size_t rows = BlockRows(windows_.pixels(), HasResidentWeights() ? SIZE_MAX : row_bytes);
    return std::clamp<size_t>(kMostPointers / segments_, 1, rows);
  }

  // Returns whether the product can apply the function as it stores its results.
  static bool Fuse(const RealFunction& function, PanelProduct& product) {
    const auto [id, alpha, beta] = function.scalar();
    if (product.type != BERTH_TYPE_I8 || id != BERTH_FUNCTION_QUANTIZE || alpha == 0)
      return function.IsClamp(product.least, product.most);
    product.result_step = alpha;
    product.least = beta;
    product.most = beta + 255;
    return true;
  }

  // Gives the input the weights' width. Returns whether a NaN became a byte.
  bool RoundInput(const Call& call, PanelProduct& product) const {
    if (weight_.type == BERTH_TYPE_F32) return false;
    const VectorLoops& loops = VectorLoops::Current();
    const float* x = call.Find(BERTH_CONVOLUTION_X);
    if (const float* quantization = call.Find(BERTH_CONVOLUTION_QUANTIZATION)) {
      product.step = quantization[0];
      product.zero_point = static_cast<int32_t>(std::fmin(std::fmax(quantization[1], 0), 255));
    }
    std::atomic<bool> has_nan = false;
    const size_t count = ElementCount(call.command.tensor(BERTH_CONVOLUTION_X));
    ForEachRange(call, count, 1, [&](size_t first, size_t end, size_t /*thread*/) {
      if (weight_.type == BERTH_TYPE_BF16) {
        loops.round_to_bf16(x + first, end - first, reinterpret_cast<uint16_t*>(rounded_) + first);
      } else if (loops.round_to_bytes(x + first, end - first, product.step,
                                      static_cast<float>(product.zero_point),
                                      reinterpret_cast<uint8_t*>(rounded_) + first)) {
        has_nan = true;
      }
    });
    return has_nan;
  }

  void PointAtWindows(const std::byte* x, size_t first, size_t rows, size_t thread) const {
    Windows::Place place = windows_.PlaceOf(first);
    for (size_t row = 0; row < rows; ++row, windows_.Advance(place)) {
      size_t at = row;
      windows_.ForEachTap(place, [&](int64_t pixel) {
        sources_[thread][at] = pixel != Windows::kOutside ? x + pixel * pixel_bytes_ : pad_;
        at += rows;
      });
    }
  }

  // `x` points at the group's first channel.
  void CopyWindows(const std::byte* x, size_t first, size_t rows, size_t thread) const {
    const WindowAxis& columns = windows_.columns();
    const bool has_no_gaps = groups_ == 1 && columns.dilation == 1 && columns.input_dilation == 1;
    Windows::Place place = windows_.PlaceOf(first);
    for (size_t row = 0; row < rows; ++row, windows_.Advance(place)) {
      std::byte* patch = patches_[thread] + row * patch_bytes_;
      if (segments_ == 1) std::memset(patch + patch_bytes_ - kWordBytes, 0, kWordBytes);
      const int64_t left = columns.Position(place.column, 0);
      const bool is_one_run = has_no_gaps && left >= 0 && left + columns.window <= columns.inputs;
      for (int64_t i = 0; i < windows_.rows().window; ++i) {
        const int64_t start = windows_.RowStart(place, i);
        const std::byte*& segment = sources_[thread][(segments_ > 1 ? i : 0) * rows + row];
        if (i == 0 || segments_ > 1) segment = patch;
        if (is_one_run && start != Windows::kOutside) {
          const std::byte* run = x + (start + left) * pixel_bytes_;
          if (segments_ > 1) {
            segment = run;
          } else {
            patch = std::copy_n(run, columns.window * pixel_bytes_, patch);
          }
          continue;
        }
        windows_.ForEachTapOfRow(place, start, [&](int64_t pixel) {
          patch = std::copy_n(pixel != Windows::kOutside ? x + pixel * pixel_bytes_ : pad_,
                              group_bytes_, patch);
        });
      }
    }
  }

  // Sets what depends on the block's first pixel and on the panel's first column.
  void Locate(const Call& call, size_t pixel, size_t column, size_t width,
              PanelProduct& product) const {
    const auto from = [&](size_t operand, size_t offset) {
      return call.command.has(operand) ? call.Find(operand) + offset : nullptr;
    };
    const size_t row_bytes = PackedRowBytes(weight_);
    const std::byte* weights = call.Find<const std::byte>(BERTH_CONVOLUTION_WEIGHT);
    product.panel = weights + column * row_bytes;
    if (column + width < outputs_ || pixel + product.rows < windows_.pixels()) {
      product.ahead[0] = {column + width < outputs_ ? product.panel + width * row_bytes : weights,
                          width * row_bytes};
    }
    if (weight_.type == BERTH_TYPE_I8) {
      product.totals = reinterpret_cast<const int32_t*>(product.panel);
      product.panel += width * kWordBytes;
    }
    product.out = call.Find<float>(BERTH_CONVOLUTION_OUT) + pixel * outputs_ + column;
    product.residual = from(BERTH_CONVOLUTION_RESIDUAL, pixel * outputs_ + column);
    product.bias = from(BERTH_CONVOLUTION_BIAS, column);
    product.scales = from(BERTH_CONVOLUTION_SCALES, column);
  }

  // Each of a block's panels fetches a share of the next block's input, residual and result.
  void FetchNextBlock(const Call& call, const std::byte* x, size_t first, size_t panel,
                      size_t panels, PanelProduct& product) const {
    const size_t next = first + product.rows;
    const size_t rows = std::min(block_rows_, windows_.pixels() - next);
    const auto share = [&](const void* tensor, size_t row_bytes) -> std::span<const std::byte> {
      if (tensor == nullptr) return {};
      const size_t bytes = rows * row_bytes / panels;
      return {static_cast<const std::byte*>(tensor) + next * row_bytes + panel * bytes, bytes};
    };
    // In the first block, the weights are still on their way.
    if (first > 0 && windows_.is_pointwise()) product.ahead[0] = share(x, pixel_bytes_);
    product.ahead[1] = share(call.Find(BERTH_CONVOLUTION_OUT), outputs_ * sizeof(float));
    product.ahead[2] = share(call.Find(BERTH_CONVOLUTION_RESIDUAL), outputs_ * sizeof(float));
  }

  // Makes a NaN of each result whose window has one.
  void RestoreNans(const Call& call) const {
    const size_t channels = group_bytes_ / element_bytes_;
    const size_t group_outputs = outputs_ / groups_;
    const float step = *call.Find(BERTH_CONVOLUTION_QUANTIZATION);
    call.pool.Run(windows_.pixels() * groups_, [&](size_t task, size_t /*thread*/) {
      bool has_nan = false;
      windows_.ForEachTap(windows_.PlaceOf(task / groups_), [&](int64_t pixel) {
        if (pixel == Windows::kOutside || has_nan) return;
        const float* x =
            call.Find(BERTH_CONVOLUTION_X) + (pixel * groups_ + task % groups_) * channels;
        has_nan =
            std::any_of(x, x + channels, [&](float value) { return std::isnan(value / step); });
      });
      if (has_nan)
        std::fill_n(call.Find<float>(BERTH_CONVOLUTION_OUT) + task * group_outputs, group_outputs,
                    NAN);
    });
  }

  Windows windows_;
  berth_tensor weight_;
  size_t element_bytes_;  // Of a weight, and of the input once it is rounded.
  size_t groups_;
  size_t outputs_;
  size_t pixel_bytes_;
  size_t group_bytes_;  // One group's part of a pixel.
  size_t patch_bytes_;  // One group's part of a window, in whole words.
  bool copies_;
  size_t segments_;
  size_t block_rows_;
  PreparedItems prepared_;
  ScratchCutter::PerThread<const std::byte*> sources_;
  ScratchCutter::PerThread<std::byte> patches_;
  std::byte* pad_;  // A pixel of zeros, as they are once rounded.
  std::byte* rounded_;
};

}  // namespace

uint64_t ConvolutionScratchBytes(const Command& command, size_t threads) {
  if (SuitsWinograd(command)) return WinogradScratchBytes(command, threads);
  return IsDepthwise(command) ? DepthwiseScratchBytes(command, threads)
                              : BytesOf<Convolver>(command, threads);
}

void Convolution(const Call& call) {
  if (SuitsWinograd(call.command)) return WinogradConvolution(call);
  if (IsDepthwise(call.command)) return DepthwiseConvolution(call);
  ScratchCutter cutter(call);
  Convolver(call.command, cutter).Run(call);
}

}  // namespace berth::cpu
