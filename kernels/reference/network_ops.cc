// The general ops that multiply matrices or slide windows.

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/encoding.h"
#include "kernels/reference/arithmetic.h"
#include "kernels/reference/functions.h"
#include "kernels/reference/general_ops.h"
#include "kernels/tensor.h"
#include "kernels/window.h"

namespace berth::reference {
namespace {

// Calls `visit(pixel, row, column, sources)` for each pixel of the result. `sources` has the
// channels of operand 1 for each element of the window, or null where the window is outside it.
template <typename Visit>
void ForEachWindow(const Arrays& arrays, const Visit& visit) {
  const auto [rows, columns] = WindowOf(arrays.command);
  const auto images = static_cast<int64_t>(arrays.command.dimension(BERTH_UNARY_X, 0));
  const auto channels = static_cast<int64_t>(arrays.command.dimension(BERTH_UNARY_X, 3));
  std::vector<const float*> sources;
  for (int64_t pixel = 0; pixel < images * rows.outputs() * columns.outputs(); ++pixel) {
    const int64_t image = pixel / columns.outputs() / rows.outputs();
    const int64_t row = pixel / columns.outputs() % rows.outputs();
    const int64_t column = pixel % columns.outputs();
    sources.clear();
    for (int64_t tap = 0; tap < rows.window * columns.window; ++tap) {
      const int64_t y = rows.Source(row, tap / columns.window);
      const int64_t x = columns.Source(column, tap % columns.window);
      sources.push_back(y == WindowAxis::kOutside || x == WindowAxis::kOutside
                            ? nullptr
                            : arrays.Of(BERTH_UNARY_X) +
                                  ((image * rows.inputs + y) * columns.inputs + x) * channels);
    }
    visit(static_cast<size_t>(pixel), row, column, sources);
  }
}

// How many of a window's elements are not past the last pad.
int64_t PaddedTaps(const WindowAxis& axis, int64_t output) {
  int64_t count = 0;
  while (count < axis.window && axis.Position(output, count) < axis.inputs + axis.pad_after)
    ++count;
  return count;
}

std::vector<float> WeightsOf(const Arrays& arrays) {
  const berth_tensor& tensor = arrays.command.tensor(BERTH_CONVOLUTION_WEIGHT);
  std::vector<float> weights(ElementCount(tensor));
  if (tensor.type == BERTH_TYPE_I8) {
    std::copy_n(arrays.Of<const int8_t>(BERTH_CONVOLUTION_WEIGHT), weights.size(), weights.begin());
  } else {
    DecodeRow(tensor.type, arrays.data[BERTH_CONVOLUTION_WEIGHT], weights);
  }
  return weights;
}

double At(const float* optional, size_t index, double fallback = 0) {
  return optional != nullptr ? optional[index] : fallback;
}

}  // namespace

void BatchMatmul(const Arrays& arrays) {
  const Command& command = arrays.command;
  const bool is_transposed = command.attributes[0] != 0;
  const size_t rows = command.dimension(BERTH_BATCH_A, 1);
  const size_t depth = command.dimension(BERTH_BATCH_A, 2);
  const size_t columns = command.dimension(BERTH_BATCH_OUT, 2);
  std::vector<float> column(depth);
  for (size_t batch = 0; batch < command.dimension(BERTH_BATCH_OUT, 0); ++batch) {
    const float* a =
        arrays.Of(BERTH_BATCH_A) + batch % command.dimension(BERTH_BATCH_A, 0) * rows * depth;
    const float* b =
        arrays.Of(BERTH_BATCH_B) + batch % command.dimension(BERTH_BATCH_B, 0) * depth * columns;
    for (size_t n = 0; n < columns; ++n) {
      for (size_t k = 0; k < depth; ++k)
        column[k] = b[is_transposed ? n * depth + k : k * columns + n];
      for (size_t m = 0; m < rows; ++m) {
        arrays.Of(BERTH_BATCH_OUT)[(batch * rows + m) * columns + n] =
            static_cast<float>(Dot({a + m * depth, depth}, column));
      }
    }
  }
}

void Convolution(const Arrays& arrays) {
  const Command& command = arrays.command;
  const Function function = {static_cast<uint32_t>(command.attributes[BERTH_FUNCTION]),
                             static_cast<float>(command.attributes[BERTH_ALPHA]),
                             static_cast<float>(command.attributes[BERTH_BETA])};
  const auto groups = static_cast<size_t>(command.attributes[BERTH_GROUPS]);
  const size_t channels = command.dimension(BERTH_CONVOLUTION_X, 3) / groups;
  const size_t outputs = command.dimension(BERTH_CONVOLUTION_WEIGHT, 0);
  const std::vector<float> weights = WeightsOf(arrays);
  const float* quantization = arrays.Of(BERTH_CONVOLUTION_QUANTIZATION);
  const auto level = [&](float x) {
    if (quantization == nullptr) return x;
    return std::clamp(std::nearbyint(x / quantization[0]) + quantization[1], 0.0F, 255.0F) -
           quantization[1];
  };
  std::vector<float> patch;
  ForEachWindow(arrays, [&](size_t pixel, int64_t /*row*/, int64_t /*column*/,
                            std::span<const float* const> sources) {
    for (size_t group = 0; group < groups; ++group) {
      patch.clear();
      for (const float* source : sources) {
        for (size_t i = group * channels; i < (group + 1) * channels; ++i)
          patch.push_back(source != nullptr ? level(source[i]) : 0);
      }
      for (size_t n = group * (outputs / groups); n < (group + 1) * (outputs / groups); ++n) {
        const double sum = Dot(patch, Row(weights).subspan(n * patch.size(), patch.size())) *
                           At(quantization, 0, 1) * At(arrays.Of(BERTH_CONVOLUTION_SCALES), n, 1);
        arrays.Of(BERTH_CONVOLUTION_OUT)[pixel * outputs + n] = static_cast<float>(
            function.OnReals(sum + At(arrays.Of(BERTH_CONVOLUTION_BIAS), n) +
                             At(arrays.Of(BERTH_CONVOLUTION_RESIDUAL), pixel * outputs + n)));
      }
    }
  });
}

void WindowPool(const Arrays& arrays) {
  const Command& command = arrays.command;
  const bool averages = command.attributes[BERTH_AVERAGE] != 0;
  const Function combine = {
      static_cast<uint32_t>(averages ? BERTH_FUNCTION_ADD : BERTH_FUNCTION_MAXIMUM)};
  const std::array<WindowAxis, 2> axes = WindowOf(command);
  const size_t channels = command.dimension(BERTH_UNARY_X, 3);
  ForEachWindow(arrays, [&](size_t pixel, int64_t row, int64_t column,
                            std::span<const float* const> sources) {
    const int64_t count = command.attributes[BERTH_COUNT_PADS] != 0
                              ? PaddedTaps(axes[0], row) * PaddedTaps(axes[1], column)
                              : std::ssize(sources) - std::ranges::count(sources, nullptr);
    for (size_t i = 0; i < channels; ++i) {
      double result = averages ? 0 : -HUGE_VAL;
      for (const float* source : sources) {
        if (source != nullptr) result = combine.OnReals(result, source[i]);
      }
      if (averages) result /= static_cast<double>(std::max<int64_t>(count, 1));
      arrays.Of(BERTH_UNARY_OUT)[pixel * channels + i] = static_cast<float>(result);
    }
  });
}

void DenseAttention(const Arrays& arrays) {
  const Command& command = arrays.command;
  const size_t queries = command.dimension(BERTH_DENSE_QUERIES, 1);
  const size_t heads = command.dimension(BERTH_DENSE_QUERIES, 2);
  const size_t keys = command.dimension(BERTH_DENSE_KEYS, 1);
  const auto row_of = [&](size_t operand, size_t lane, size_t position, size_t head) {
    const size_t width = command.dimension(operand, 3);
    return std::span(arrays.Of(operand) +
                         ((lane * command.dimension(operand, 1) + position) * heads + head) * width,
                     width);
  };
  const auto bias_of = [&](std::array<size_t, 3> index, size_t key) -> double {
    if (!command.has(BERTH_DENSE_BIAS)) return 0;
    size_t row = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const size_t extent = command.dimension(BERTH_DENSE_BIAS, axis);
      row = row * extent + index[axis] % extent;
    }
    return arrays.Of(BERTH_DENSE_BIAS)[row * keys + key];
  };
  const auto* mask = arrays.Of<const int32_t>(BERTH_DENSE_MASK);
  std::vector<double> scores(keys);
  for (size_t index = 0; index < RowCount(command.tensor(BERTH_DENSE_OUT)); ++index) {
    const size_t lane = index / heads / queries;
    const size_t head = index / queries % heads;
    const size_t query = index % queries;
    for (size_t key = 0; key < keys; ++key) {
      scores[key] =
          mask != nullptr && mask[lane * keys + key] == 0
              ? -HUGE_VAL
              : command.attributes[0] * Dot(row_of(BERTH_DENSE_QUERIES, lane, query, head),
                                            row_of(BERTH_DENSE_KEYS, lane, key, head)) +
                    bias_of({lane, head, query}, key);
    }
    const std::span<float> out = row_of(BERTH_DENSE_OUT, lane, query, head);
    const double highest = std::ranges::max(scores);
    std::vector<double> sums(out.size());
    double total = 0;
    for (size_t key = 0; key < keys; ++key) {
      if (scores[key] == -HUGE_VAL) continue;
      const double weight = std::exp(scores[key] - highest);
      const Row value = row_of(BERTH_DENSE_VALUES, lane, key, head);
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * value[i];
      total += weight;
    }
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = static_cast<float>(total == 0 ? 0 : sums[i] / total);
  }
}

}  // namespace berth::reference
