#ifndef BERTH_COMPILER_GOLDEN_H_
#define BERTH_COMPILER_GOLDEN_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "calbin/writer.h"
#include "kernels/reference/interpreter.h"

namespace berth {

struct GoldenInput {
  int program = 0;
  std::vector<std::byte> input;  // The whole input region.
  bool is_long = false;          // It is a step of the long golden. Those come last.
};

// Those of a one-chip calbin. The result refers to it.
reference::ParameterReader ParametersOf(const CalbinWriter& calbin);

// Runs the steps in order through the reference interpreter, and adds the results to `output` as
// its golden.
//
// `whole` is the same model for one chip, with its parameters written. It may be
// `output` itself.
absl::Status AddGolden(std::span<const GoldenInput> steps, uint32_t weight_type,
                       const CalbinWriter& whole, CalbinWriter& output);

}  // namespace berth

#endif  // BERTH_COMPILER_GOLDEN_H_
