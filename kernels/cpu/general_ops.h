// The kernels of the general ops, behind Execute().

#ifndef BERTH_KERNELS_CPU_GENERAL_OPS_H_
#define BERTH_KERNELS_CPU_GENERAL_OPS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/arithmetic.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/panel_product.h"

namespace berth::cpu {

// Calls `function(first, end, thread)` for ranges that cover `count` items, which have about
// `item_size` elements each. A range is long enough to be worth another thread's while.
template <typename Function>
void ForEachRange(const Call& call, size_t count, size_t item_size, const Function& function) {
  constexpr size_t kRangeElements = 8192;
  const size_t step = DivideRoundingUp(kRangeElements, item_size);
  call.pool.Run(DivideRoundingUp(count, step), [&](size_t task, size_t thread) {
    function(task * step, std::min(count, (task + 1) * step), thread);
  });
}

// What can stay in the L2 cache while the other factor of a product passes through.
inline constexpr size_t kResidentBytes = 416 << 10;
inline constexpr size_t kLeastBlockRows = 8 * kProductRows;
inline constexpr size_t kMostBlockRows = 64 * kProductRows;

// How many of a product's rows go through all the panels together.
inline size_t BlockRows(size_t rows, size_t row_bytes) {
  const size_t most = std::clamp(kResidentBytes / row_bytes, kLeastBlockRows, kMostBlockRows);
  return RoundUp(DivideRoundingUp(rows, DivideRoundingUp(rows, most)), kProductRows);
}

// Cuts a command's scratch into arrays. With no scratch to cut, it only adds up their sizes.
class ScratchCutter {
 public:
  // One array for each thread.
  template <typename T>
  struct PerThread {
    T* operator[](size_t thread) const { return reinterpret_cast<T*>(first + thread * stride); }

    std::byte* first;
    uint64_t stride;
  };

  explicit ScratchCutter(size_t threads, std::byte* scratch = nullptr)
      : threads_(threads), scratch_(scratch) {}
  explicit ScratchCutter(const Call& call)
      : ScratchCutter(call.pool.threads(), call.bindings.scratch) {}

  template <typename T>
  T* Shared(uint64_t count) {
    return Cut<T>(count, 1)[0];
  }
  template <typename T>
  PerThread<T> ForEachThread(uint64_t count) {
    return Cut<T>(count, threads_);
  }

  uint64_t bytes() const { return bytes_; }

 private:
  template <typename T>
  PerThread<T> Cut(uint64_t count, size_t copies) {
    const uint64_t stride = SaturatingMultiply(
        SaturatingAdd(SaturatingMultiply(count, sizeof(T)), kAlignment - 1) / kAlignment,
        kAlignment);
    const PerThread<T> arrays = {scratch_ != nullptr ? scratch_ + bytes_ : nullptr, stride};
    bytes_ = SaturatingAdd(bytes_, SaturatingMultiply(stride, copies));
    return arrays;
  }

  size_t threads_;
  std::byte* scratch_;
  uint64_t bytes_ = 0;
};

// Which item each thread has prepared last, since its next task often needs the same.
class PreparedItems {
 public:
  explicit PreparedItems(ScratchCutter& cutter) : items_(cutter.ForEachThread<size_t>(1)) {}

  void Forget(size_t threads) const {
    for (size_t thread = 0; thread < threads; ++thread) *items_[thread] = SIZE_MAX;
  }
  // Whether the thread has to prepare the item now.
  bool Changes(size_t thread, size_t item) const {
    return std::exchange(*items_[thread], item) != item;
  }

 private:
  ScratchCutter::PerThread<size_t> items_;
};

// The size of what `Scratch`'s constructor cuts.
template <typename Scratch>
uint64_t BytesOf(const Command& command, size_t threads) {
  ScratchCutter cutter(threads);
  [[maybe_unused]] const Scratch scratch(command, cutter);
  return cutter.bytes();
}

// elementwise.cc
void Elementwise(const Call& call);
void Copy(const Call& call);
void Cast(const Call& call);

// axis_ops.cc
void Take(const Call& call);
void Reduce(const Call& call);
void Softmax(const Call& call);
void TopK(const Call& call);
void Resize(const Call& call);
uint64_t LineScratchBytes(const Command& command, size_t threads);

// array_products.cc
void BatchMatmul(const Call& call);
uint64_t BatchMatmulScratchBytes(const Command& command, size_t threads);
void DenseAttention(const Call& call);
uint64_t DenseAttentionScratchBytes(const Command& command, size_t threads);

// convolution.cc
void Convolution(const Call& call);
uint64_t ConvolutionScratchBytes(const Command& command, size_t threads);

// float_matmul.cc: `matmul` by the general ops' inner loop.
bool SuitsFloatMatmul(const Call& call);
void FloatMatmul(const Call& call);

// winograd.cc
bool SuitsWinograd(const Command& convolution);
void WinogradConvolution(const Call& call);
uint64_t WinogradScratchBytes(const Command& command, size_t threads);

// channel_windows.cc: the ops in which each channel has a window of its own.
void WindowPool(const Call& call);
uint64_t WindowPoolScratchBytes(const Command& command, size_t threads);
bool IsDepthwise(const Command& convolution);
void DepthwiseConvolution(const Call& call);
uint64_t DepthwiseScratchBytes(const Command& command, size_t threads);

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_GENERAL_OPS_H_
