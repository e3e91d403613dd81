// The ops that work along the middle axis of [o, n, i]: take, reduce, softmax, top_k and resize.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "kernels/cpu/general_ops.h"
#include "kernels/cpu/vector_loops.h"

namespace berth::cpu {
namespace {

struct Axes {
  explicit Axes(const Command& command)
      : outer(command.dimension(BERTH_UNARY_X, 0)),
        length(command.dimension(BERTH_UNARY_X, 1)),
        inner(command.dimension(BERTH_UNARY_X, 2)) {}

  // Where a line starts, in an operand whose middle axis has `extent` elements.
  size_t StartOf(size_t line, size_t extent) const {
    return line / inner * extent * inner + line % inner;
  }

  size_t outer;
  size_t length;
  size_t inner;
};

// A word for each element of one line.
struct LineScratch {
  LineScratch(const Command& command, ScratchCutter& cutter)
      : line(cutter.ForEachThread<float>(Axes(command).length)) {}

  ScratchCutter::PerThread<float> line;
};

bool HasReals(const Call& call) {
  return call.command.tensor(BERTH_UNARY_X).type == BERTH_TYPE_F32;
}

// Reals are combined as doubles, and integers wrap around.
template <typename T, typename Combine>
void ReduceWith(const Call& call, const Combine& combine) {
  using Total = std::conditional_t<std::is_same_v<T, float>, double, int64_t>;
  constexpr size_t kWidth = 64;
  constexpr size_t kParts = 8;
  const Axes axes(call.command);
  const size_t blocks = DivideRoundingUp(axes.inner, kWidth);
  const bool averages = call.command.attributes[0] == double{BERTH_REDUCTION_MEAN};
  const auto join = [&](Total a, Total b) -> Total {
    if constexpr (std::is_same_v<T, float>) return combine(a, b);
    return static_cast<int32_t>(combine(a, b));
  };
  const auto reduce_block = [&](size_t task) {
    const size_t column = task % blocks * kWidth;
    const size_t width = std::min(kWidth, axes.inner - column);
    const T* x =
        call.Find<const T>(BERTH_UNARY_X) + task / blocks * axes.length * axes.inner + column;
    std::array<Total, kWidth> totals;
    std::copy_n(x, width, totals.begin());
    size_t j = 1;
    // A contiguous line is cut into parts, so that no step waits for the one before it.
    if (axes.inner == 1 && axes.length >= kParts) {
      std::copy_n(x, kParts, totals.begin());
      for (j = kParts; j + kParts <= axes.length; j += kParts) {
        for (size_t i = 0; i < kParts; ++i) totals[i] = join(totals[i], x[j + i]);
      }
      for (size_t i = 1; i < kParts; ++i) totals[0] = join(totals[0], totals[i]);
    }
    for (; j < axes.length; ++j) {
      for (size_t i = 0; i < width; ++i) totals[i] = join(totals[i], x[j * axes.inner + i]);
    }
    T* out = call.Find<T>(BERTH_UNARY_OUT) + task / blocks * axes.inner + column;
    for (size_t i = 0; i < width; ++i)
      out[i] = static_cast<T>(averages ? totals[i] / static_cast<Total>(axes.length) : totals[i]);
  };
  ForEachRange(call, axes.outer * blocks, axes.length * std::min(kWidth, axes.inner),
               [&](size_t first, size_t end, size_t /*thread*/) {
                 for (size_t task = first; task < end; ++task) reduce_block(task);
               });
}

template <typename T>
void ReduceAs(const Call& call) {
  const auto reduction = static_cast<uint32_t>(call.command.attributes[0]);
  if (reduction == BERTH_REDUCTION_PRODUCT) return ReduceWith<T>(call, std::multiplies());
  if (reduction == BERTH_REDUCTION_MINIMUM)
    return ReduceWith<T>(call, [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; });
  if (reduction == BERTH_REDUCTION_MAXIMUM)
    return ReduceWith<T>(call, [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; });
  ReduceWith<T>(call, std::plus());
}

}  // namespace

uint64_t LineScratchBytes(const Command& command, size_t threads) {
  return BytesOf<LineScratch>(command, threads);
}

void Take(const Call& call) {
  const Axes axes(call.command);
  const size_t count = call.command.dimension(BERTH_TAKE_IDS, 0);
  const auto* ids = call.Find<const int32_t>(BERTH_TAKE_IDS);
  const float* x = call.Find(BERTH_TAKE_X);
  auto* out = call.Find<float>(BERTH_TAKE_OUT);
  ForEachRange(call, axes.outer * count, axes.inner, [&](size_t first, size_t end, size_t) {
    for (size_t row = first; row < end; ++row) {
      const int32_t given = ids[row % count];
      const size_t id = static_cast<size_t>(given) + (given < 0 ? axes.length : 0);
      if (id < axes.length) {
        std::copy_n(x + (row / count * axes.length + id) * axes.inner, axes.inner,
                    out + row * axes.inner);
      } else {
        std::fill_n(out + row * axes.inner, axes.inner, 0);
      }
    }
  });
}

void Reduce(const Call& call) { HasReals(call) ? ReduceAs<float>(call) : ReduceAs<int32_t>(call); }

void Softmax(const Call& call) {
  const Axes axes(call.command);
  ScratchCutter cutter(call);
  const LineScratch scratch(call.command, cutter);
  const auto softmax = VectorLoops::Current().softmax;
  const bool takes_log = call.command.attributes[0] != 0;
  ForEachRange(call, axes.outer * axes.inner, axes.length,
               [&](size_t first, size_t end, size_t thread) {
                 float* room = scratch.line[thread];
                 for (size_t line = first; line < end; ++line) {
                   const float* x = call.Find(BERTH_UNARY_X) + axes.StartOf(line, axes.length);
                   float* out = call.Find<float>(BERTH_UNARY_OUT) + axes.StartOf(line, axes.length);
                   if (axes.inner == 1) {
                     softmax(x, axes.length, 1, takes_log, out);
                     continue;
                   }
                   for (size_t j = 0; j < axes.length; ++j) room[j] = x[j * axes.inner];
                   softmax(room, axes.length, 1, takes_log, room);
                   for (size_t j = 0; j < axes.length; ++j) out[j * axes.inner] = room[j];
                 }
               });
}

void TopK(const Call& call) {
  const Axes axes(call.command);
  ScratchCutter cutter(call);
  const LineScratch scratch(call.command, cutter);
  const size_t count = call.command.dimension(BERTH_TOP_VALUES, 1);
  const bool keeps_lowest = call.command.attributes[0] != 0;
  const bool has_reals = HasReals(call);
  const float* reals = call.Find(BERTH_TOP_X);
  const auto* integers = call.Find<const int32_t>(BERTH_TOP_X);
  const auto is_below = [&](size_t a, size_t b) {
    if (!has_reals) return integers[a] < integers[b];
    return reals[a] < reals[b] || (!std::isnan(reals[a]) && std::isnan(reals[b]));
  };
  ForEachRange(
      call, axes.outer * axes.inner, axes.length, [&](size_t first, size_t end, size_t thread) {
        auto* order = reinterpret_cast<int32_t*>(scratch.line[thread]);
        for (size_t line = first; line < end; ++line) {
          const size_t start = axes.StartOf(line, axes.length);
          std::iota(order, order + axes.length, 0);
          std::partial_sort(order, order + count, order + axes.length, [&](int32_t i, int32_t j) {
            const size_t low = start + (keeps_lowest ? i : j) * axes.inner;
            const size_t high = start + (keeps_lowest ? j : i) * axes.inner;
            return i < j ? !is_below(high, low) : is_below(low, high);
          });
          for (size_t j = 0, at = axes.StartOf(line, count); j < count; ++j, at += axes.inner) {
            call.Find<float>(BERTH_TOP_VALUES)[at] = reals[start + order[j] * axes.inner];
            call.Find<int32_t>(BERTH_TOP_INDICES)[at] = order[j];
          }
        }
      });
}

void Resize(const Call& call) {
  const Axes axes(call.command);
  const size_t count = call.command.dimension(BERTH_RESIZE_IDS, 0);
  const size_t taps = call.command.dimension(BERTH_RESIZE_IDS, 1);
  const auto* ids = call.Find<const uint32_t>(BERTH_RESIZE_IDS);
  const float* weights = call.Find(BERTH_RESIZE_WEIGHTS);
  const float* x = call.Find(BERTH_RESIZE_X);
  auto* results = call.Find<float>(BERTH_RESIZE_OUT);
  ForEachRange(call, axes.outer * count, axes.inner * taps, [&](size_t first, size_t end, size_t) {
    std::fill(results + first * axes.inner, results + end * axes.inner, 0);
    for (size_t row = first; row < end; ++row) {
      float* __restrict out = results + row * axes.inner;
      for (size_t tap = row % count * taps; tap < (row % count + 1) * taps; ++tap) {
        if (ids[tap] >= axes.length) continue;
        const float* source = x + (row / count * axes.length + ids[tap]) * axes.inner;
        for (size_t i = 0; i < axes.inner; ++i) out[i] += weights[tap] * source[i];
      }
    }
  });
}

}  // namespace berth::cpu
