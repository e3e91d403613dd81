// Between users' tensors and the input and output regions of programs.

#ifndef BERTH_EXECUTOR_TENSOR_PORTS_H_
#define BERTH_EXECUTOR_TENSOR_PORTS_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "executor/scheduler.h"
#include "proto/manifest.pb.h"

namespace berth {

// Picks the first program that the inputs fit, batches aside, and lays them out for it.
// An input may be shorter than its port along the axis that the port lets be padded. Integers
// and booleans of any type fit a port of any such type, if it can hold their values.
absl::StatusOr<TensorWork> FitTensors(const manifest::Manifest& manifest,
                                      std::span<const HostTensor> inputs);

// In these two, `program` is the work's own or a batch of it.
void WriteLane(const manifest::Manifest& manifest, const TensorWork& work, int program, size_t lane,
               MutableBytes input);
std::vector<HostTensor> ReadLane(const manifest::Manifest& manifest, const TensorWork& work,
                                 int program, size_t lane, Bytes output);

}  // namespace berth

#endif  // BERTH_EXECUTOR_TENSOR_PORTS_H_
