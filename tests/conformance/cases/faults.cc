// Injected faults: how they are reported, how far they spread, and what cures them.

#include <algorithm>
#include <list>
#include <thread>

#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

// Returns the level of the reset that the driver advises.
uint32_t RequireAilment(Rig& rig, uint32_t chip, berth_status status) {
  const berth_chip_health health = rig.Health(chip);
  const Reply reported{absl::StrCat("the health of chip ", chip), health.status,
                       GetText(health.reason)};
  reported.MustBe({status}, "after the fault");
  Require(!reported.message.empty(), reported.source, " gives no reason");
  Require(health.jobs_in_flight == 0, reported.source, " still counts a job in flight");
  Require(
      health.reset_level < BERTH_RESET_LEVEL_COUNT && !rig.Reach(chip, health.reset_level).empty(),
      reported.source, " advises a reset of level ", health.reset_level, ", which it lacks");
  return health.reset_level;
}

void RequireCure(Rig& rig, uint32_t chip, uint32_t level, const Workload& workload) {
  CALL(rig, reset, chip, level)
      .MustBe({BERTH_OK}, absl::StrCat("of level ", level, " after the fault"));
  for (const uint32_t reached : rig.Reach(chip, level)) {
    Require(rig.Health(reached).status == BERTH_OK, "chip ", reached,
            " is not healthy after its reset");
    Loaded(rig, workload, {reached}).RunAllSteps();
  }
}

void RequireFailure(const Ending& ending, berth_status status, uint32_t chip) {
  ending.MustBe({status}, "that met the fault");
  Require(!ending.message.empty(), "the completion gives no cause");
  Require(ending.chip == chip, "the completion blames chip ", ending.chip, ", not chip ", chip);
}

// Starts a job, and returns once the chip has stopped in the middle of it.
void Hang(Rig& rig, Slot& slot) {
  rig.Inject(rig.chip(), "hang");
  slot.Start();
  for (int looks = 0; looks < 20; ++looks) {
    const berth_chip_health before = rig.Health(rig.chip());
    Linger();
    Require(!slot.HasEnded(), "a job on a hung chip had a completion");
    Require(before.jobs_in_flight == 1, "a hung job is not counted in jobs_in_flight");
    if (rig.Health(rig.chip()).progress == before.progress) return;
  }
  Require(false, "progress goes on changing on a hung chip, so no watchdog can find it");
}

CONFORMANCE_CASE(Faults, AComputeFaultSticksUntilAReset, F1) {
  const Workload workload = AnyWorkload(rig);
  Loaded loaded(rig, workload);
  Slot slot(loaded);
  rig.Inject(rig.chip(), "ccu-exception", /*after_jobs=*/2);
  for (size_t step = 0; step < 2; ++step) slot.Run(step);
  const uint64_t failed = rig.Health(rig.chip()).jobs_failed;
  slot.Start();
  RequireFailure(slot.Await(), BERTH_COMPUTE_FAULT, rig.chip());
  Require(rig.Health(rig.chip()).jobs_failed == failed + 1,
          "the job is not counted in jobs_failed");
  for (int i = 0; i < 2; ++i) slot.TrySubmit().MustBe({BERTH_COMPUTE_FAULT}, "on a faulted chip");
  RequireCure(rig, rig.chip(), RequireAilment(rig, rig.chip(), BERTH_COMPUTE_FAULT), workload);
}

CONFORMANCE_CASE(Faults, AComputeFaultEndsTheJobsBehindIt, F1) {
  if (rig.info(rig.chip()).max_jobs_in_flight < 2) Unsupported("the chip takes one job at a time");
  const Workload workload = AnyWorkload(rig);
  for (int round = 0; round < 10; ++round) {
    Loaded loaded(rig, workload);
    std::array<Slot, 2> slots = {Slot(loaded), Slot(loaded)};
    for (Slot& slot : slots) slot.Prepare(0);
    rig.Inject(rig.chip(), "ccu-exception");
    slots[0].TrySubmit().Must();
    const Reply second = slots[1].TrySubmit();
    (second.status == BERTH_OK ? Reply(slots[1].Await()) : second)
        .MustBe({BERTH_COMPUTE_FAULT}, "behind a job that faulted");
    RequireFailure(slots[0].Await(), BERTH_COMPUTE_FAULT, rig.chip());
    RequireCure(rig, rig.chip(), RequireAilment(rig, rig.chip(), BERTH_COMPUTE_FAULT), workload);
  }
}

CONFORMANCE_CASE(Faults, ALossSticksUntilTheDomainIsReset, F2) {
  const Workload workload = AnyWorkload(rig);
  const uint32_t chip = rig.chip();
  Loaded loaded(rig, workload);
  Slot slot(loaded);
  rig.Inject(chip, "device-lost", /*after_jobs=*/1);
  slot.Run();
  slot.Start();
  RequireFailure(slot.Await(), BERTH_DEVICE_LOST, chip);
  for (uint32_t level = 0; level < BERTH_RESET_DOMAIN; ++level) {
    const berth_span input = slot.Parts()[0].input;
    std::string data(input.size, '\0');
    berth_memory* memory = nullptr;
    berth_program* program = nullptr;
    berth_plan* plan = nullptr;
    for (const Reply& reply :
         {slot.TrySubmit(), CALL(rig, allocate, chip, 64, &memory),
          CALL(rig, read, &input, data.data()), CALL(rig, write, &input, data.data()),
          TryLoad(rig, chip, workload.programs[0].segments[0][0], &program),
          TryCreatePlan(rig, slot.Parts(), &plan)}) {
      reply.MustBe({BERTH_DEVICE_LOST}, "on a lost chip");
    }
    const Mapping host = Mapping::Shareable(4096).value();
    const auto range = Sized<berth_host_range>(
        {.address = host.bytes().data(), .size = 4096, .descriptor = host.descriptor()});
    berth_host_memory* registered = nullptr;
    CALL(rig, register_host_memory, chip, &range, &registered)
        .MustBe({BERTH_DEVICE_LOST}, "on a lost chip");
    for (size_t id = 0; const auto& [tensor, bytes] : workload.chips[0].parameters)
      TryWriteRows(rig, slot.Parts()[0].parameters[id++], tensor, 0, 1)
          .MustBe({BERTH_DEVICE_LOST}, "on a lost chip");
    if (rig.Reach(chip, level).empty()) continue;
    CALL(rig, reset, chip, level)
        .MustBe({BERTH_DEVICE_LOST}, "below the domain's level, on a lost chip");
  }
  RequireCure(rig, chip, RequireAilment(rig, chip, BERTH_DEVICE_LOST), workload);
}

CONFORMANCE_CASE(Faults, ALossStaysInItsDomain, F2) {
  const Workload workload = AnyWorkload(rig);
  const std::vector<uint32_t> domain = rig.Reach(rig.chip(), BERTH_RESET_DOMAIN);
  std::list<Loaded> others;
  for (uint32_t chip = 0; chip < rig.inventory().chips.size() && !domain.empty(); ++chip) {
    if (std::ranges::count(domain, chip) == 0)
      others.emplace_back(rig, workload, std::vector{chip});
  }
  if (others.empty()) Unsupported("the driver has no second reset domain");
  rig.Inject(rig.chip(), "device-lost");
  const uint32_t level = RequireAilment(rig, rig.chip(), BERTH_DEVICE_LOST);
  SCOPED_TRACE("while a chip of another domain is lost, or after its reset");
  std::ranges::for_each(others, &Loaded::RunAllSteps);
  RequireCure(rig, rig.chip(), level, workload);
  std::ranges::for_each(others, &Loaded::RunAllSteps);
}

CONFORMANCE_CASE(Faults, AHangShowsAndIsCured, F3) {
  const Workload workload = AnyWorkload(rig);
  Loaded loaded(rig, workload);
  Slot slot(loaded);
  Hang(rig, slot);
  Require(!rig.Reach(rig.chip(), BERTH_RESET_DOMAIN).empty(), "the chip has no domain reset");
  CALL(rig, reset, rig.chip(), BERTH_RESET_DOMAIN).Must();
  if (!slot.HasEnded()) Violate("R2", "the hung job had no completion yet after the reset");
  const Ending ending = slot.Await();
  ending.MustBe({BERTH_ABORTED}, "that hung until a reset");
  Loaded(rig, workload).RunAllSteps();
  Linger();
  Require(slot.output() == ending.output, "the hung job wrote its output after its completion");
}

CONFORMANCE_CASE(Faults, AHangDoesNotStopClose, F3) {
  Loaded loaded(rig, AnyWorkload(rig));
  Slot slot(loaded);
  Hang(rig, slot);
  rig.Close();
  slot.Await().MustBe({BERTH_ABORTED}, "that hung until close()");
}

CONFORMANCE_CASE(Faults, ARefusedJobLeavesNoTrace, F4) {
  Loaded loaded(rig, AnyWorkload(rig));
  Slot slot(loaded);
  slot.Prepare(0);
  rig.Inject(rig.chip(), "submit-error");
  slot.TrySubmit().MustBe({BERTH_UNAVAILABLE}, "with submit-error armed");
  Linger();
  const berth_chip_health health = rig.Health(rig.chip());
  Require(health.status == BERTH_OK && health.jobs_in_flight == 0,
          "a refused job left the chip unhealthy, or counts as in flight");
  slot.Run();
}

CONFORMANCE_CASE(Faults, ARefusedAllocationLeavesNoTrace, F4) {
  rig.Inject(rig.chip(), "allocation-failure");
  berth_memory* memory = nullptr;
  CALL(rig, allocate, rig.chip(), 4096, &memory)
      .MustBe({BERTH_OUT_OF_MEMORY}, "with the fault armed");
  rig.Allocate(rig.chip(), 4096);
}

CONFORMANCE_CASE(Faults, AFailureEndsTheJobOnItsPeers, F5) {
  std::vector<uint32_t> chips = rig.LinkedChips(rig.chip());
  if (chips.size() < 2) Unsupported("the chip has no links");
  chips.resize(2);
  const Workload workload = AnyWorkload(rig);
  for (size_t culprit = 0; culprit < 2; ++culprit) {
    Loaded loaded(rig, Replicated(workload, 2), chips);
    Slot slot(loaded);
    rig.Inject(chips[culprit], "ccu-exception");
    slot.Start();
    RequireFailure(slot.Await(), BERTH_COMPUTE_FAULT, chips[culprit]);
    const berth_chip_health peer = rig.Health(chips[1 - culprit]);
    Require(peer.status == BERTH_OK && peer.jobs_in_flight == 0,
            "the peer is unhealthy, or still busy");
    Loaded(rig, workload, {chips[1 - culprit]}).RunAllSteps();
    RequireCure(rig, chips[culprit], RequireAilment(rig, chips[culprit], BERTH_COMPUTE_FAULT),
                workload);
  }
}

void ACrashIsCuredByANewWorker(Rig& rig) {
  const Workload workload = AnyWorkload(rig);
  Loaded loaded(rig, workload);
  Slot slot(loaded);
  rig.Inject(rig.chip(), "driver-crash", /*after_jobs=*/1);
  slot.Run();
  slot.Prepare(0);
  const Reply submitted = slot.TrySubmit();
  (submitted.status == BERTH_OK ? Reply(slot.Await()) : submitted)
      .MustBe({BERTH_DEVICE_LOST}, "in a crash");
  RequireCure(rig, rig.chip(), RequireAilment(rig, rig.chip(), BERTH_DEVICE_LOST), workload);
}

std::vector<Case> CrashCase(const Subject& subject) {
  std::vector<Case> cases;
  if (DriverSpec::Parse(subject.driver)->isolate.value_or(false)) {
    cases.push_back({"Faults", "ACrashIsCuredByANewWorker", "F6", ACrashIsCuredByANewWorker});
  }
  return cases;
}
[[maybe_unused]] const bool kHasCrashCase = AddCases(CrashCase);

}  // namespace
}  // namespace berth::conformance
