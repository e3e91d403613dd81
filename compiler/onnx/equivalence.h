// Proves, on symbols, that a request may be run by a program of another shape than its own. The
// graphs are those of one model, as RunOnSymbols() takes them. An error says what stands in the
// way.

#ifndef BERTH_COMPILER_ONNX_EQUIVALENCE_H_
#define BERTH_COMPILER_ONNX_EQUIVALENCE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/graph.h"

namespace berth::onnx_import {

// Whether each port of `wide` is that of `single`, `lanes` times as long along axis 0.
absl::Status CheckLaneShapes(const Graph& single, const Graph& wide, int64_t lanes);

// Whether each lane of `wide` computes what `single` does on that lane's inputs.
absl::Status ProveLanes(const Graph& single, const Graph& wide, int64_t lanes);

// For each input and then each output: the axis that is padded, if any.
using PaddedAxes = std::vector<std::optional<uint32_t>>;

// Whether `padded`, on inputs that zeros lengthen from `length` to `padded_length`, gives outputs
// that start with those of `exact`.
absl::StatusOr<PaddedAxes> ProvePadding(const Graph& exact, int64_t length, const Graph& padded,
                                        int64_t padded_length);

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_EQUIVALENCE_H_
