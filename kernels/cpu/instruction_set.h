// Which vector instructions the kernels use.

#ifndef BERTH_KERNELS_CPU_INSTRUCTION_SET_H_
#define BERTH_KERNELS_CPU_INSTRUCTION_SET_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace berth::cpu {

struct InstructionSet {
  std::string_view name;  // Highway's: "AVX2", "AVX3_DL", "NEON".
  // The rows in a panel of packed weights: two vectors of floats.
  size_t panel_rows;
  // Whether q8 weights are packed with 128 added, for an instruction that
  // multiplies unsigned bytes by signed ones.
  bool unsigned_q8;
};

// The best that the host has, unless UseInstructionSet() chose another.
InstructionSet CurrentInstructionSet();

// Those that are compiled in and that the host has, best first.
std::vector<std::string> AvailableInstructionSets();

// For tests and benchmarks. It affects the whole process, and weights that were
// packed earlier must be packed again.
absl::Status UseInstructionSet(std::string_view name);
// The one that BERTH_INSTRUCTIONS names, if it is set.
absl::Status UseInstructionSetOfEnvironment();

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_INSTRUCTION_SET_H_
