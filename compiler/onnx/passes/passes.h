// The passes that make an imported network fast, in the order that they run. None changes what the
// graph computes, beyond rounding.

#ifndef BERTH_COMPILER_ONNX_PASSES_PASSES_H_
#define BERTH_COMPILER_ONNX_PASSES_PASSES_H_

#include "absl/status/statusor.h"
#include "compiler/graph/graph.h"

namespace berth::onnx_import {

// Replaces each value that follows from constants alone by a constant.
absl::StatusOr<Graph> FoldConstants(Graph graph);

// Finds GELU, SiLU and hard swish where they are spelled out in arithmetic.
absl::StatusOr<Graph> RecognizeActivations(Graph graph);

// Finds layer norm and RMS norm likewise. Their weights are left for FuseEpilogues().
absl::StatusOr<Graph> RecognizeNorms(Graph graph);

// Makes a `dense_attention` of a softmax between two batched products. Where every score of a query
// is minus infinity, that gives zeros, and the softmax would have given NaNs.
absl::StatusOr<Graph> RecognizeAttention(Graph graph);

// Moves transposes toward the outputs, through the ops that work in any order of axes, and merges
// those that meet. A network of convolutions then has channels last throughout.
absl::StatusOr<Graph> CancelTransposes(Graph graph);

// Merges scales, biases, activations and residuals into the convolution, matmul or norm before
// them.
absl::StatusOr<Graph> FuseEpilogues(Graph graph);

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_PASSES_PASSES_H_
