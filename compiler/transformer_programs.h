// Takes a transformer's graphs through the passes, and makes the inputs of its golden.

#ifndef BERTH_COMPILER_TRANSFORMER_PROGRAMS_H_
#define BERTH_COMPILER_TRANSFORMER_PROGRAMS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/backend.h"
#include "compiler/plan.h"

namespace berth {

// Whether the model can be split as the options say, and run on any target. It reads no weights.
absl::Status CheckSplits(const Plan& plan, const CompileOptions& options);

// `golden_tokens` are for the assists' trials, and may be empty if the programs will not be run.
absl::StatusOr<std::vector<ProgramGraphs>> BuildPrograms(const Plan& plan,
                                                         const CompileOptions& options,
                                                         std::span<const int32_t> golden_tokens);

// A decoder prefills all but the last token, and then decodes that one. An encoder takes them all.
std::vector<GoldenInput> GoldenInputsOf(const manifest::Manifest& manifest,
                                        std::span<const int32_t> tokens);

}  // namespace berth

#endif  // BERTH_COMPILER_TRANSFORMER_PROGRAMS_H_
