// What the commands of an OpCase should leave in its workspace.

#ifndef BERTH_KERNELS_CASE_RESULTS_H_
#define BERTH_KERNELS_CASE_RESULTS_H_

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/op_case.h"

namespace berth {

// A key or a value that differs in its last bit may be rounded to another level of a q8 page.
inline constexpr float kQuantizedKvTolerance = 0.03F;

// The workspace after the reference kernels have run all the commands.
std::vector<float> ReferenceResults(OpCase op_case);

// Compares whole workspaces, so guards and inputs must be untouched too. An f32 may be off by
// `tolerance` times 1 plus its size. Results of other types must be equal.
absl::Status CompareResults(std::span<const Command> commands, std::span<const float> actual,
                            std::span<const float> expected, float tolerance);

}  // namespace berth

#endif  // BERTH_KERNELS_CASE_RESULTS_H_
