// Affinity, isolation, and plans on several chips.

#include <algorithm>
#include <list>

#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

uint32_t ChipCount(const Rig& rig) { return rig.inventory().info.chip_count; }

uint32_t AnotherChip(const Rig& rig) {
  if (ChipCount(rig) < 2) Unsupported("the driver has one chip");
  return (rig.chip() + 1) % ChipCount(rig);
}

CONFORMANCE_CASE(Chips, WorkStaysOnItsChip, C1) {
  const Workload workload = AnyWorkload(rig);
  const auto survey = [&] {
    std::vector<std::pair<uint64_t, uint64_t>> chips;
    for (uint32_t chip = 0; chip < ChipCount(rig); ++chip) {
      chips.emplace_back(rig.Statistics(chip).used_bytes, rig.Health(chip).jobs_completed);
    }
    return chips;
  };
  for (uint32_t chip = 0; chip < ChipCount(rig); ++chip) {
    const auto before = survey();
    Loaded loaded(rig, workload, {chip});
    Slot(loaded).Run();
    const auto after = survey();
    for (uint32_t other = 0; other < ChipCount(rig); ++other) {
      Require(other == chip ? after[other].second > before[other].second
                            : after[other] == before[other],
              "memory or a job that was meant for chip ", chip, " was counted on another");
    }
  }
}

CONFORMANCE_CASE(Chips, RunSideBySide, C1) {
  const Workload workload = AnyWorkload(rig);
  Loaded first(rig, workload);
  Loaded second(rig, workload, {AnotherChip(rig)});
  std::array<Slot, 2> slots = {Slot(first), Slot(second)};
  for (size_t step = 0; step < 20; ++step) {
    slots[0].Start(step);
    slots[1].Start(step + 1);
    for (Slot& slot : slots) slot.Finish();
  }
}

CONFORMANCE_CASE(Chips, HaveMemoryOfTheirOwn, C2) {
  const uint32_t other = AnotherChip(rig);
  const auto first = rig.Allocate(rig.chip(), rig.info(rig.chip()).memory_bytes / 3 * 2);
  const auto second = rig.Allocate(other, rig.info(other).memory_bytes / 3 * 2);
  rig.Write({first.get()}, "first");
  rig.Write({second.get()}, "other");
  Require(rig.Read({first.get(), 0, 5}) == "first", "a write on one chip changed another's memory");
}

CONFORMANCE_CASE(Chips, LinkedOnesShareAJob, C3) {
  std::vector<uint32_t> chips = rig.LinkedChips(rig.chip());
  if (chips.size() < 2) Unsupported("the chip has no links");
  const Workload workload = Replicated(AnyWorkload(rig), chips.size());
  for (int order = 0; order < 2; ++order) {
    Loaded(rig, workload, chips).RunAllSteps();
    std::ranges::reverse(chips);
  }
}

CONFORMANCE_CASE(Chips, OthersCannotShareAPlan, C3) {
  const Workload workload = AnyWorkload(rig);
  const std::vector<uint32_t> linked = rig.LinkedChips(rig.chip());
  Loaded own(rig, workload);
  const Slot first(own);
  for (uint32_t chip = 0; chip < ChipCount(rig); ++chip) {
    if (chip != rig.chip() && std::ranges::count(linked, chip) > 0) continue;
    Loaded other(rig, workload, {chip});
    const Slot second(other);
    berth_plan* plan = nullptr;
    // To a worker process, another worker's objects look stale.
    TryCreatePlan(rig, {first.Parts()[0], second.Parts()[0]}, &plan)
        .MustBe(
            {BERTH_INVALID_ARGUMENT, rig.is_isolated() ? BERTH_ABORTED : BERTH_INVALID_ARGUMENT},
            absl::StrCat("for the chips ", rig.chip(), " and ", chip));
  }
}

}  // namespace
}  // namespace berth::conformance
