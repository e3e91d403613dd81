#include "compiler/onnx/passes/arrangement.h"

#include <algorithm>
#include <numeric>

#include "compiler/onnx/passes/patterns.h"

namespace berth::onnx_import {

Arrangement::Arrangement(Value source, const std::vector<Run>& runs) : source_(source) {
  for (const Run& run : runs) {
    if (run.length == 1) continue;
    if (!runs_.empty() && runs_.back().stride == run.length * run.stride) {
      runs_.back() = {runs_.back().length * run.length, run.stride};
    } else {
      runs_.push_back(run);
    }
  }
}

Arrangement Arrangement::Of(const GraphBuilder& builder, Value value) {
  value = BeforeReshape(builder, value);
  const Node* transpose = builder.Producer(value);
  if (transpose == nullptr || transpose->op != kTranspose)
    return {value, {{builder.size(value), 1}}};
  const Shape shape = builder.shape(transpose->input(1));
  const Shape strides = StridesOf(shape);
  std::vector<Run> runs;
  for (const int64_t axis : transpose->list("permutation"))
    runs.push_back({shape[axis], strides[axis]});
  return {BeforeReshape(builder, transpose->input(1)), runs};
}

std::optional<std::vector<std::vector<Arrangement::Run>>> Arrangement::Split(
    const Shape& shape) const {
  std::vector<Run> left(runs_.rbegin(), runs_.rend());
  std::vector<std::vector<Run>> axes;
  for (int64_t size : shape) {
    std::vector<Run>& own = axes.emplace_back();
    while (size > 1) {
      Run& run = left.back();
      const int64_t length = std::min(size, run.length);
      if (size % length != 0 || run.length % length != 0) return std::nullopt;
      size /= length;
      run.length /= length;
      own.push_back({length, run.stride * run.length});
      if (run.length == 1) left.pop_back();
    }
  }
  return axes;
}

std::optional<Arrangement> Arrangement::Transposed(const Shape& shape,
                                                   const Shape& permutation) const {
  const auto axes = Split(shape);
  if (!axes) return std::nullopt;
  std::vector<Run> runs;
  for (const int64_t axis : permutation)
    runs.insert(runs.end(), (*axes)[axis].begin(), (*axes)[axis].end());
  Arrangement result(source_, runs);
  if (result.runs_.size() > BERTH_MAX_VIEW_RANK) return std::nullopt;
  return result;
}

Value Arrangement::Build(GraphBuilder& builder, const Shape& shape) const {
  if (is_plain()) return builder.Reshape(source_, shape);
  std::vector<Run> runs = runs_;
  const auto axes = Split(shape);
  if (axes && std::ranges::all_of(*axes, [](const auto& own) { return own.size() <= 1; })) {
    runs.clear();
    for (const std::vector<Run>& own : *axes) runs.push_back(own.empty() ? Run{1, 0} : own[0]);
  }
  // Axes of length 1 stay where they are, and the others are sorted into the places between.
  Shape places;
  for (size_t axis = 0; axis < runs.size(); ++axis) {
    if (runs[axis].length > 1) places.push_back(static_cast<int64_t>(axis));
  }
  Shape outermost_first = places;
  std::ranges::sort(outermost_first, std::greater(),
                    [&](int64_t axis) { return runs[axis].stride; });
  Shape stored(runs.size(), 1);
  Shape permutation(runs.size());
  std::iota(permutation.begin(), permutation.end(), 0);
  for (size_t i = 0; i < places.size(); ++i) {
    stored[places[i]] = runs[outermost_first[i]].length;
    permutation[outermost_first[i]] = places[i];
  }
  return builder.Reshape(builder.Transpose(builder.Reshape(source_, stored), permutation), shape);
}

}  // namespace berth::onnx_import
