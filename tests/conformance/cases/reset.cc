// Resets of a healthy chip, at each level that it has.

#include <algorithm>
#include <list>

#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

std::vector<uint32_t> Levels(const Rig& rig, uint32_t lowest = 0) {
  std::vector<uint32_t> levels;
  for (uint32_t level = lowest; level < BERTH_RESET_LEVEL_COUNT; ++level) {
    if (!rig.Reach(rig.chip(), level).empty()) levels.push_back(level);
  }
  if (levels.empty()) Unsupported("the chip has no such reset");
  return levels;
}

std::string After(uint32_t level) { return absl::StrCat("after a reset of level ", level); }

void Reset(Rig& rig, uint32_t level) {
  CALL(rig, reset, rig.chip(), level).MustBe({BERTH_OK}, absl::StrCat("of level ", level));
}

CONFORMANCE_CASE(Reset, LeavesAWorkingChip, R1) {
  const Workload workload = AnyWorkload(rig);
  for (const uint32_t level : Levels(rig)) {
    Loaded(rig, workload).RunAllSteps();
    const berth_chip_health before = rig.Health(rig.chip());
    Reset(rig, level);
    const berth_chip_health after = rig.Health(rig.chip());
    Require(after.status == BERTH_OK, "the chip is not healthy ", After(level));
    Require(after.jobs_completed == before.jobs_completed, "jobs_completed changed ", After(level));
    Loaded(rig, workload).RunAllSteps();
  }
}

CONFORMANCE_CASE(Reset, RefusesALevelThatTheChipLacks, R1) {
  for (uint32_t level = 0; level <= BERTH_RESET_LEVEL_COUNT; ++level) {
    if (level < BERTH_RESET_LEVEL_COUNT && !rig.Reach(rig.chip(), level).empty()) continue;
    CALL(rig, reset, rig.chip(), level)
        .MustBe({BERTH_UNSUPPORTED, BERTH_INVALID_ARGUMENT}, absl::StrCat("of level ", level));
  }
}

CONFORMANCE_CASE(Reset, EndsTheJobsInFlightFirst, R2) {
  const Workload workload = AnyWorkload(rig);
  for (const uint32_t level : Levels(rig)) {
    for (int round = 0; round < 5; ++round) {
      Loaded loaded(rig, workload);
      std::list<Slot> slots;
      while (slots.size() < std::min(rig.info(rig.chip()).max_jobs_in_flight, 2U)) {
        slots.emplace_back(loaded).Prepare(0);
      }
      for (Slot& slot : slots) slot.TrySubmit().Must();
      Reset(rig, level);
      Require(std::ranges::all_of(slots, &Slot::HasEnded), "a job had no completion yet ",
              After(level));
      for (Slot& slot : slots) {
        const Ending ending = slot.Await();
        ending.MustBe({BERTH_OK, BERTH_ABORTED}, "in flight at a reset");
        Require(ending.status != BERTH_OK || workload.steps[0].judge(AsBytes(ending.output)).ok(),
                "a job that a reset cut short reported BERTH_OK");
      }
    }
  }
  Linger();
}

CONFORMANCE_CASE(Reset, OfTheComputeUnitKeepsModels, R3) {
  if (Levels(rig)[0] != BERTH_RESET_COMPUTE_UNIT) Unsupported("the chip has no such reset");
  Loaded loaded(rig, AnyWorkload(rig));
  Slot slot(loaded);
  for (size_t step = 0; step < 3; ++step) {
    Reset(rig, BERTH_RESET_COMPUTE_UNIT);
    slot.Run(step);
  }
}

CONFORMANCE_CASE(Reset, MakesOlderObjectsStale, R4) {
  const Workload workload = AnyWorkload(rig);
  for (const uint32_t level : Levels(rig, BERTH_RESET_CONFIGURATION)) {
    Loaded loaded(rig, workload);
    Slot slot(loaded);
    slot.Run();
    Reset(rig, level);

    const std::string occasion = "with old objects " + After(level);
    const berth_span input = slot.Parts()[0].input;
    std::string data(input.size, '\0');
    berth_plan* plan = nullptr;
    slot.TrySubmit().MustBe({BERTH_ABORTED}, occasion);
    CALL(rig, read, &input, data.data()).MustBe({BERTH_ABORTED}, occasion);
    CALL(rig, write, &input, data.data()).MustBe({BERTH_ABORTED}, occasion);
    TryCreatePlan(rig, slot.Parts(), &plan).MustBe({BERTH_ABORTED}, occasion);
  }
}

CONFORMANCE_CASE(Reset, ReleasingStaleObjectsHarmsNoNewOne, R4) {
  const Workload workload = AnyWorkload(rig);
  for (const uint32_t level : Levels(rig, BERTH_RESET_CONFIGURATION)) {
    auto loaded = std::make_unique<Loaded>(rig, workload);
    for (int round = 0; round < 5; ++round) {
      Reset(rig, level);
      loaded = std::make_unique<Loaded>(rig, workload);
      Loaded(rig, workload).RunAllSteps();
      loaded->RunAllSteps();
    }
  }
}

CONFORMANCE_CASE(Reset, ReachesTheChipsThatItNames, R5) {
  for (const uint32_t level : Levels(rig)) {
    std::vector<uint64_t> expected;
    for (uint32_t chip = 0; chip < rig.inventory().chips.size(); ++chip) {
      expected.push_back(rig.Health(chip).resets);
    }
    for (const uint32_t chip : rig.Reach(rig.chip(), level)) ++expected[chip];
    Reset(rig, level);
    for (uint32_t chip = 0; chip < expected.size(); ++chip) {
      const uint64_t resets = rig.Health(chip).resets;
      Require(resets == expected[chip], After(level), " on chip ", rig.chip(), ", chip ", chip,
              " counts ", resets, " resets, and should count ", expected[chip]);
    }
  }
}

CONFORMANCE_CASE(Reset, LeavesOtherChipsAlone, R5) {
  const Workload workload = AnyWorkload(rig);
  bool has_neighbour = false;
  for (const uint32_t level : Levels(rig)) {
    const std::vector<uint32_t> reach = rig.Reach(rig.chip(), level);
    std::list<Loaded> models;
    std::list<Slot> slots;
    for (uint32_t chip = 0; chip < rig.inventory().chips.size(); ++chip) {
      if (std::ranges::count(reach, chip) > 0) continue;
      slots.emplace_back(models.emplace_back(rig, workload, std::vector{chip}));
      has_neighbour = true;
    }
    SCOPED_TRACE(absl::StrCat("on a chip outside the reach of a reset of level ", level));
    for (size_t step = 0; step < 5 && !slots.empty(); ++step) {
      for (Slot& slot : slots) slot.Start(step);
      Reset(rig, level);
      for (Slot& slot : slots) slot.Finish();
    }
  }
  if (!has_neighbour) Unsupported("every reset reaches all chips");
}

}  // namespace
}  // namespace berth::conformance
