// The sizes that a model's symbolic dimensions may have, from --shape and --range.

#ifndef BERTH_COMPILER_ONNX_DIMENSIONS_H_
#define BERTH_COMPILER_ONNX_DIMENSIONS_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/model.h"
#include "compiler/options.h"

namespace berth::onnx_import {

// By the name of a dimension.
using Sizes = std::map<std::string, int64_t>;

struct Dimensions {
  // A dimension that is given no size must be the first of an input, and then has the size 1.
  static absl::StatusOr<Dimensions> Resolve(std::span<const OnnxPort> ports,
                                            const CompileOptions& options);

  // Of the inputs. `sizes` has one for each of `ranges`.
  std::vector<Shape> ShapesFor(const Sizes& sizes, int64_t lanes = 1) const;

  std::vector<std::vector<Dimension>> inputs;  // Only those in `ranges` still have names.
  std::map<std::string, DimensionRange> ranges;
  // Every input starts with a symbolic dimension of size 1, which lanes could lengthen.
  bool has_batch_axis = false;
};

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_DIMENSIONS_H_
