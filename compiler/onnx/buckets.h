// Decides which programs a model with symbolic dimensions gets.

#ifndef BERTH_COMPILER_ONNX_BUCKETS_H_
#define BERTH_COMPILER_ONNX_BUCKETS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "compiler/onnx/dimensions.h"
#include "compiler/onnx/equivalence.h"

namespace berth::onnx_import {

inline constexpr size_t kMaxBuckets = 64;

// The requests that one program takes.
struct Bucket {
  Sizes sizes;
  PaddedAxes padded_axes;  // Empty if requests have just these sizes.
};

struct BucketPlan {
  std::vector<Bucket> buckets;  // Smaller ones first.
  std::vector<uint32_t> lanes;  // Of the further programs that each bucket has.
  // What a person should know of it.
  std::vector<std::string> notes;
};

// The model for inputs of these shapes, as RunOnSymbols() takes it.
using GraphSource = absl::FunctionRef<absl::StatusOr<Graph>(const std::vector<Shape>&)>;

// The widest range is padded to powers of two, if that is proved to change no result. Every other
// size has a bucket of its own. There are lanes, from `batches`, if those are proved independent.
absl::StatusOr<BucketPlan> PlanBuckets(const Dimensions& dimensions,
                                       const std::vector<uint32_t>& batches, GraphSource graph_for);

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_BUCKETS_H_
