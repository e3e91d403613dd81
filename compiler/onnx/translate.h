#ifndef BERTH_COMPILER_ONNX_TRANSLATE_H_
#define BERTH_COMPILER_ONNX_TRANSLATE_H_

#include <span>

#include "absl/status/statusor.h"
#include "compiler/graph/graph.h"
#include "compiler/onnx/model.h"

namespace berth::onnx_import {

// The model as a graph, for inputs of these shapes. An error lists every node that is at fault,
// except that a supported op is not looked at if a faulty one comes before it.
absl::StatusOr<Graph> Translate(const OnnxModel& model, std::span<const Shape> input_shapes);

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_TRANSLATE_H_
