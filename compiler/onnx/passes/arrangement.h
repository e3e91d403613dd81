// Chains of reshapes and transposes, as one order of the elements of the value that they start
// from.

#ifndef BERTH_COMPILER_ONNX_PASSES_ARRANGEMENT_H_
#define BERTH_COMPILER_ONNX_PASSES_ARRANGEMENT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/graph/builder.h"

namespace berth::onnx_import {

class Arrangement {
 public:
  // Looks back through the reshapes and the one transpose that give `value`.
  static Arrangement Of(const GraphBuilder& builder, Value value);

  // After a transpose of the elements in this shape. Null if that is no single transpose of the
  // source: an axis would have to end in the middle of a run.
  std::optional<Arrangement> Transposed(const Shape& shape, const Shape& permutation) const;

  // Whether the elements are in the source's own order.
  bool is_plain() const { return runs_.size() <= 1; }

  // Adds at most one transpose, with a reshape on each side where it needs one. If it can, it has
  // the transpose come last.
  Value Build(GraphBuilder& builder, const Shape& shape) const;

 private:
  // Elements of the source that are `stride` apart.
  struct Run {
    int64_t length;
    int64_t stride;
  };

  // Merges neighbours that continue each other, and drops runs of one.
  Arrangement(Value source, const std::vector<Run>& runs);

  // The runs of each axis.
  std::optional<std::vector<std::vector<Run>>> Split(const Shape& shape) const;

  Value source_;
  std::vector<Run> runs_;  // Outermost first.
};

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_PASSES_ARRANGEMENT_H_
