// Finds the first command of a calbin that a driver computes wrongly.

#ifndef BERTH_EXECUTOR_COMPARISON_H_
#define BERTH_EXECUTOR_COMPARISON_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "executor/chip.h"

namespace berth {

// One job. A decoder's jobs may use KV page 0 and no other.
struct ComparedJob {
  int program = 0;
  std::string input;  // The whole region.
};

struct CommandError {
  bool diverges() const { return !(error <= tolerance); }

  std::string program;
  std::string chip;
  std::string layer;    // Its name in the model's source. Empty if the calbin has none.
  std::string op;       // Empty for the check of a whole program.
  std::string command;  // Disassembled.
  double error = 0;     // Relative L2. Infinite if integers differ, or only one side is finite.
  double tolerance = 0;
};

// Runs the jobs one command at a time, and gives the reference kernels each command's inputs as the
// driver had them. So an error is that command's own, and never one that it inherits. Then it runs
// each job whole, which must give the same outputs, to find faults in the order of commands.
//
// Returns an entry for each command in order, and one for each whole job. `chips` go by logical
// chip. Without a `tolerance`, each command gets one that suits the type of its weights.
absl::StatusOr<std::vector<CommandError>> CompareWithReference(
    const std::shared_ptr<const Calbin>& calbin, std::span<const Chip> chips,
    std::span<const ComparedJob> jobs, std::optional<double> tolerance);

}  // namespace berth

#endif  // BERTH_EXECUTOR_COMPARISON_H_
