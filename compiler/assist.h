// A prefill program whose feed-forward networks are shared with a second device.
//
// The rows are cut into two halves, which take turns: while the helper has its channels of one
// half, the primary does its own of that half and then the other half's next attention.

#ifndef BERTH_COMPILER_ASSIST_H_
#define BERTH_COMPILER_ASSIST_H_

#include <span>

#include "absl/status/status.h"
#include "compiler/layer_emitter.h"

namespace berth {

// The helper takes one of so many parts, or two, or any number up to all.
inline constexpr uint32_t kAssistParts = 4;

absl::Status CheckAssistable(const Transformer& model, const Target& target);

struct AssistedProgram {
  manifest::Program& program;
  std::span<const berth_operand> inputs;
  berth_operand logits;
};

// Adds an Assist for each share. Returns the workspace that the primary and the helper need.
std::pair<uint64_t, uint64_t> AddAssists(const Transformer& model, const Target& target,
                                         const AssistedProgram& assisted, ParameterTable& primary,
                                         ParameterTable& helper);

// `prompt` is that of the first golden step.
void AddTrialInputs(std::span<const int32_t> prompt, manifest::Manifest& manifest);

}  // namespace berth

#endif  // BERTH_COMPILER_ASSIST_H_
