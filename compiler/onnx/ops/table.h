// The table of ONNX's ops that have an import function. docs/onnx-ops.md is generated from it.

#ifndef BERTH_COMPILER_ONNX_OPS_TABLE_H_
#define BERTH_COMPILER_ONNX_OPS_TABLE_H_

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "compiler/onnx/ops/call.h"

namespace berth::onnx_import {

enum OpTraits : uint8_t {
  kPlain = 0,
  kTakesEmpty = 1,  // Its inputs may have no elements.
  // It only moves or picks elements, so an int64 that was clamped to i32 stays one that was.
  kMoves = 2,
  kTakesBounds = 4,  // Its inputs after the first are limits, which clamping does not change.
};

struct OpImporter {
  std::string_view type;
  absl::Status (*import)(Call& call);
  int traits = kPlain;
  std::string_view note;  // What it does not take, for the manual.
};

// By type.
const std::map<std::string_view, OpImporter>& OpImporters();

// The parts of that table, each in the file of its name.
std::vector<OpImporter> ElementwiseOps();
std::vector<OpImporter> IndexOps();
std::vector<OpImporter> MatrixOps();
std::vector<OpImporter> QuantizeOps();
std::vector<OpImporter> ReduceOps();
std::vector<OpImporter> ResizeOps();
std::vector<OpImporter> ShapeOps();
std::vector<OpImporter> WindowOps();

// For ops that ONNX defines in terms of others.
absl::Status UseBody(Call& call);

// What an i8 `convolution` has in place of a real weight.
struct IntegerOperands {
  Value levels;  // An i32 of the weight's shape.
  Value scales;
  Value quantization;
};

// Set if input 0 has been through QuantizeLinear and DequantizeLinear, and input 1 is a dequantized
// constant with one scale for each index of `output_axis`.
std::optional<IntegerOperands> FindIntegerOperands(Call& call, int64_t output_axis);

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_OPS_TABLE_H_
