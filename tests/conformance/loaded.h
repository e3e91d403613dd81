// A workload in a driver's memory, with guard bytes around every span.

#ifndef BERTH_TESTS_CONFORMANCE_LOADED_H_
#define BERTH_TESTS_CONFORMANCE_LOADED_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tests/conformance/rig.h"
#include "tests/conformance/workload.h"

namespace berth::conformance {

// A span whose offset has the alignment that its chip asks for, and no more.
class GuardedSpan {
 public:
  GuardedSpan(Rig& rig, uint32_t chip, uint64_t size, std::string name);

  const berth_span& span() const { return span_; }
  void Poison() const;
  void CheckGuards() const;

 private:
  Rig* rig_;
  std::string name_;
  Owned<berth_memory> memory_;
  berth_span span_ = {};
  std::vector<berth_span> guards_;
};

// Loads or measures `image`, through structs that are wiped as soon as the call returns.
Reply TryLoad(Rig& rig, uint32_t chip, ProgramImage image, berth_program** program);
Reply TryMeasure(Rig& rig, uint32_t chip, ProgramImage image, berth_program_size* size);
berth_program_size Measure(Rig& rig, uint32_t chip, ProgramImage image);

// Sends rows of zeros, which need not be among the tensor's.
Reply TryWriteRows(Rig& rig, const berth_span& to, const berth_tensor& tensor, uint64_t first_row,
                   uint64_t row_count);

// Calls supports_command(), which the driver must have.
Reply AskAbout(Rig& rig, uint32_t chip, const Command& command);
// Whether Berth would send the command to the rig's chip, by supports_command() or else supports().
bool Accepts(Rig& rig, const Command& command);
// Takes out the commands that the chip lacks, which it must also refuse to load. Returns whether
// the rest can run: there are some, and they needed none of those.
bool KeepAccepted(Rig& rig, OpCase& op_case);

// Parameters, KV pages, workspace and programs.
class Loaded {
 public:
  // `chips` are by logical chip. write_tensor() gets `piece_rows` rows at a time.
  Loaded(Rig& rig, Workload workload, std::vector<uint32_t> chips, uint64_t piece_rows = 4096);
  Loaded(Rig& rig, Workload workload) : Loaded(rig, std::move(workload), {rig.chip()}) {}

  Rig& rig() const { return rig_; }
  const Workload& workload() const { return workload_; }
  const std::vector<uint32_t>& chips() const { return chips_; }

  // All of a plan's part but a job's own buffers.
  PlanPart PartFor(size_t program, size_t segment, size_t logical_chip) const;
  void CheckGuards() const;

  // Runs the workload's steps in order, and checks them.
  void RunAllSteps();

 private:
  PlanPart LoadChip(size_t logical_chip, uint64_t piece_rows);

  Rig& rig_;
  const Workload workload_;
  const std::vector<uint32_t> chips_;
  std::vector<GuardedSpan> spans_;
  std::vector<PlanPart> bindings_;  // By logical chip.
  std::map<std::array<size_t, 3>, Owned<berth_program>> programs_;
};

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_LOADED_H_
