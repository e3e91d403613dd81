// Programs with their data and their right answers, before any driver has seen them.

#ifndef BERTH_TESTS_CONFORMANCE_WORKLOAD_H_
#define BERTH_TESTS_CONFORMANCE_WORKLOAD_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "kernels/op_case.h"
#include "tests/conformance/rig.h"

namespace berth::conformance {

// What memory holds until a job writes it. As floats, these are NaNs.
inline constexpr char kPoison = '\xFF';

struct Workload {
  struct Parameter {
    berth_tensor tensor;
    std::string bytes;
  };
  struct Chip {
    std::vector<Parameter> parameters;
    std::vector<berth_operand> kv;
  };
  // From a chip's output region to the host's.
  struct Download {
    size_t chip = 0;
    uint64_t offset = 0;
    uint64_t size = 0;
    uint64_t host_offset = 0;
  };
  struct Program {
    uint64_t host_output_bytes() const;

    std::vector<std::vector<ProgramImage>> segments;  // Each by logical chip.
    std::vector<Download> downloads;
  };
  struct Step {
    size_t program = 0;
    std::string input;
    std::function<absl::Status(Bytes output)> judge;
  };

  std::vector<Chip> chips;
  uint32_t kv_page_count = 0;
  std::vector<Program> programs;
  std::vector<Step> steps;
  bool counts_pages_by_id = false;  // Its plans have kv_page_counts.
};

// The goldens of a calbin.
Workload FromCalbin(const std::filesystem::path& path);

// One program of the case's commands, and a step for each draw of its data. The reference
// kernels give the answers. With several `chips`, each has one command of a collective.
Workload FromOpCase(OpCase op_case, int steps, const std::function<void(OpCase&, int step)>& draw,
                    size_t chips = 1);

// `workspace`, with the commands' results taken from the output of such a program.
std::vector<float> WithResults(std::span<const Command> commands, Bytes output,
                               std::span<const float> workspace);

// Each op, with each type that its weights or KV may have.
std::vector<std::pair<uint32_t, uint32_t>> AllKernels();
// A shape for any op, which makes a job of moderate size.
Letters JobLetters();

// For the cases that need jobs and do not mind which: one program of one segment on one
// chip, whose steps may run in any order. It comes from the subject's model, or else from
// an op that the chip has. Without either, the case is unsupported.
Workload AnyWorkload(Rig& rig);

// AnyWorkload(), and one from an op too if the chip has both kinds of program.
std::vector<Workload> WorkloadsOfEachKind(Rig& rig);
// The same, but it is empty where that would end the case.
std::vector<Workload> WorkloadsIfAny(Rig& rig);

// AnyWorkload(), with a first and a second step that have different answers.
Workload VariedWorkload(Rig& rig);

// The same on each of several chips, in one plan.
Workload Replicated(Workload workload, size_t chips);

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_WORKLOAD_H_
