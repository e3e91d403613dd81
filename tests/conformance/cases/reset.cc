// Resets of a healthy chip, at each level that it has.

#include <algorithm>
#include <list>

#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

std::string After(uint32_t level) { return absl::StrCat("after a reset of level ", level); }

void Reset(Rig& rig, uint32_t level) {
  CALL(rig, reset, rig.chip(), level).MustBe({BERTH_OK}, absl::StrCat("of level ", level));
}

CONFORMANCE_CASE(Reset, LeavesAWorkingChip, R1) {
  const Workload workload = AnyWorkload(rig);
  for (const uint32_t level : rig.ResetLevels()) {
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
  const std::vector<Workload> workloads = WorkloadsOfEachKind(rig);
  for (const uint32_t level : rig.ResetLevels()) {
    // The first two resets come at once, and the others further and further into a job.
    for (int round = 0; round < 5; ++round) {
      const Workload& workload = round == 0 ? workloads.front() : workloads.back();
      Loaded loaded(rig, workload);
      std::list<Slot> slots = AllSlots(loaded, 2);
      const auto time = TimeAndPrepare(slots);
      const berth_chip_health before = rig.Health(rig.chip());
      SubmitAll(slots, time * std::max(round - 1, 0) / 4);
      Reset(rig, level);
      const berth_chip_health after = rig.Health(rig.chip());
      // What a worker process had counted since it was last asked dies with it.
      if (after.jobs_in_flight != 0 ||
          (level != BERTH_RESET_WORKER &&
           after.jobs_completed + after.jobs_failed !=
               before.jobs_completed + before.jobs_failed + slots.size()))
        Violate("Q8", "the chip's health does not count the jobs that ended " + After(level));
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
  if (rig.ResetLevels()[0] != BERTH_RESET_COMPUTE_UNIT) Unsupported("the chip has no such reset");
  Loaded loaded(rig, AnyWorkload(rig));
  Slot slot(loaded);
  for (size_t step = 0; step < 3; ++step) {
    Reset(rig, BERTH_RESET_COMPUTE_UNIT);
    slot.Run(step);
  }
}

CONFORMANCE_CASE(Reset, MakesOlderObjectsStale, R4) {
  const Workload workload = AnyWorkload(rig);
  for (const uint32_t level : rig.ResetLevels(BERTH_RESET_CONFIGURATION)) {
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
    for (size_t id = 0; const auto& [tensor, bytes] : workload.chips[0].parameters)
      TryWriteRows(rig, slot.Parts()[0].parameters[id++], tensor, 0, 1)
          .MustBe({BERTH_ABORTED}, occasion);
  }
}

// One tenant's data must not reach the next through a reset.
CONFORMANCE_CASE(Reset, LeavesNothingOfTheLastOwner, M1) {
  const uint64_t most = std::min<uint64_t>(rig.info(rig.chip()).memory_bytes / 16, 1 << 20);
  for (const uint32_t level : rig.ResetLevels()) {
    for (const uint64_t size : {uint64_t{1000}, most}) {
      // The old memory is released before the reset, after it, or only at the end.
      for (int order = 0; order < 3; ++order) {
        Owned<berth_memory> old = rig.Allocate(rig.chip(), size);
        rig.Write({old.get()}, std::string(size, 's'));
        if (order == 0) old.reset();
        Reset(rig, level);
        if (order == 1) old.reset();
        const Owned<berth_memory> memory = rig.Allocate(rig.chip(), size);
        const size_t dirty = rig.Read({memory.get(), 0, size}).find_first_not_of('\0');
        Require(dirty == std::string::npos, "byte ", dirty, " of ", size, " new ones is not zero ",
                After(level));
      }
    }
  }
}

CONFORMANCE_CASE(Reset, ReleasingStaleObjectsHarmsNoNewOne, R4) {
  const Workload workload = AnyWorkload(rig);
  for (const uint32_t level : rig.ResetLevels(BERTH_RESET_CONFIGURATION)) {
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
  for (const uint32_t level : rig.ResetLevels()) {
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
  for (const uint32_t level : rig.ResetLevels()) {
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
