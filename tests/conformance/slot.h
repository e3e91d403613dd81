#ifndef BERTH_TESTS_CONFORMANCE_SLOT_H_
#define BERTH_TESTS_CONFORMANCE_SLOT_H_

#include <chrono>
#include <cstdint>
#include <cstring>
#include <list>
#include <string>
#include <vector>

#include "base/mapping.h"
#include "tests/conformance/loaded.h"

namespace berth::conformance {

// For arguments whose call has returned, so that a driver that kept them is found out.
template <typename Container>
void Wipe(Container& container) {
  const MutableBytes bytes = AsMutableBytes(container);
  for (volatile std::byte& byte : bytes) byte = std::byte{0};
}

Reply TryCreatePlan(Rig& rig, std::vector<PlanPart> parts, berth_plan** plan);
Owned<berth_plan> CreatePlan(Rig& rig, std::vector<PlanPart> parts);

// One job's buffers on the host and on the chips, and the plans of one program on them.
class Slot {
 public:
  explicit Slot(Loaded& loaded, size_t program = 0);

  // What its own plans were made from.
  std::vector<PlanPart> Parts(size_t segment = 0) const;

  // The size of the host memory that those have their transfers in.
  uint64_t host_bytes() const { return host_.bytes().size(); }

  // Writes a step's input, and poisons the output on the host and on the chips.
  void Prepare(size_t step);
  Reply TrySubmit();
  // Prepare() and submit. It tries again while the driver's queue is full.
  void Start(size_t step = 0);
  bool HasEnded() const { return rig_.HasEnded(job_); }
  Ending Await() { return rig_.Await(job_); }
  // The job must have succeeded, with the right output and with every guard intact.
  void Check(const Ending& ending);
  void Finish() { Check(Await()); }
  // Start() and Finish(). Returns the output.
  std::string Run(size_t step = 0);

  // The output on the host, as it is now.
  std::string_view output() const;

 private:
  void Submit();
  void CheckHostMemory() const;

  Loaded& loaded_;
  Rig& rig_;
  const size_t index_;
  const Workload::Program& program_;
  const uint64_t output_offset_;  // In host_.
  Mapping host_;
  // These three are by logical chip.
  std::vector<Owned<berth_host_memory>> registrations_;
  std::vector<GuardedSpan> inputs_;
  std::vector<GuardedSpan> outputs_;
  std::vector<Owned<berth_plan>> plans_;  // By segment.
  size_t step_ = 0;
  size_t segment_ = 0;
  uint64_t job_ = 0;
};

// As many as the chip takes jobs at once, up to `most`.
std::list<Slot> AllSlots(Loaded& loaded, uint32_t most = 8);

// Runs one job to see how long it takes, and prepares step 0 on every slot. Then SubmitAll() can
// return in the middle of a job.
std::chrono::nanoseconds TimeAndPrepare(std::list<Slot>& slots);
void SubmitAll(std::list<Slot>& slots, std::chrono::nanoseconds pause);

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_SLOT_H_
