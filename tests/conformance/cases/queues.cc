// Plans, jobs and completions on one chip.

#include <algorithm>
#include <list>
#include <thread>

#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

// For what a driver may get right by luck.
constexpr size_t kRounds = 30;
constexpr uint32_t kMostSlots = 8;

std::list<Slot> AllSlots(Loaded& loaded) {
  std::list<Slot> slots;
  const uint32_t count = loaded.rig().info(loaded.chips()[0]).max_jobs_in_flight;
  while (slots.size() < std::min(count, kMostSlots)) slots.emplace_back(loaded);
  return slots;
}

CONFORMANCE_CASE(Queues, OutputIsWholeAtTheCompletion, Q1) {
  Loaded loaded(rig, AnyWorkload(rig));
  Slot slot(loaded);
  for (size_t i = 0; i < kRounds; ++i) slot.Run();
}

// The rig looks at every completion of every case. This one gives it many.
CONFORMANCE_CASE(Queues, EachJobCompletesOnce, Q2) {
  Loaded loaded(rig, AnyWorkload(rig));
  Slot slot(loaded);
  for (int i = 0; i < 300; ++i) {
    slot.Start();
    slot.Await().Must();
  }
  Linger();
}

CONFORMANCE_CASE(Queues, APlanIsReplayedWithNewContents, Q3) {
  Loaded loaded(rig, VariedWorkload(rig));
  Slot slot(loaded);
  for (size_t step = 0; step < kRounds; ++step) slot.Run(step);
}

CONFORMANCE_CASE(Queues, JobsComputeInOrder, Q4) {
  if (rig.info(rig.chip()).max_jobs_in_flight < 2) Unsupported("the chip takes one job at a time");
  Loaded loaded(rig, VariedWorkload(rig));
  std::array<Slot, 2> slots = {Slot(loaded), Slot(loaded)};
  // Both write one output span, which must end up with the later one's answer.
  const berth_span output = slots[0].Parts()[0].output;
  std::array<Owned<berth_plan>, 2> plans;
  for (size_t i = 0; i < 2; ++i) {
    std::vector<PlanPart> parts = slots[i].Parts();
    parts[0].output = output;
    parts[0].downloads.clear();
    plans[i] = CreatePlan(rig, parts);
    slots[i].Prepare(i);
  }
  for (size_t round = 0; round < kRounds; ++round) {
    const size_t later = round % 2;
    std::array<uint64_t, 2> jobs{};
    rig.Submit(plans[1 - later].get(), {}, jobs[0]).Must();
    rig.Submit(plans[later].get(), {}, jobs[1]).Must();
    for (const uint64_t job : jobs) rig.Await(job).Must();
    const absl::Status verdict = loaded.workload().steps[later].judge(AsBytes(rig.Read(output)));
    Require(verdict.ok(),
            "two jobs wrote one span, and it lacks the later one's answer: ", verdict.message());
  }
}

CONFORMANCE_CASE(Queues, EverySlotCanBeInFlight, Q5) {
  Loaded loaded(rig, AnyWorkload(rig));
  std::list<Slot> slots = AllSlots(loaded);
  size_t step = 0;
  for (size_t round = 0; round < kRounds; ++round) {
    for (Slot& slot : slots) slot.Prepare(step++);
    for (Slot& slot : slots) slot.TrySubmit().MustBe({BERTH_OK}, "within max_jobs_in_flight");
    for (Slot& slot : slots) slot.Finish();
  }
}

CONFORMANCE_CASE(Queues, PingAndPongStayApart, Q5) {
  if (rig.info(rig.chip()).max_jobs_in_flight < 2) Unsupported("the chip takes one job at a time");
  Loaded loaded(rig, VariedWorkload(rig));
  std::array<Slot, 2> slots = {Slot(loaded), Slot(loaded)};
  slots[0].Start(0);
  for (size_t step = 1; step <= 2 * kRounds; ++step) {
    slots[step % 2].Start(step);
    slots[1 - step % 2].Finish();
  }
  slots[0].Finish();
}

CONFORMANCE_CASE(Queues, ManyThreadsShareAChip, Q6) {
  const Workload workload = AnyWorkload(rig);
  std::vector<std::jthread> threads;
  for (size_t thread = 0; thread < 6; ++thread) {
    threads.emplace_back([&, thread] {
      for (int load = 0; load < 4; ++load) {
        Loaded loaded(rig, workload);
        Slot slot(loaded);
        for (size_t step = 0; step < 8; ++step) {
          slot.Start(thread + step);
          Require(rig.Health(rig.chip()).status == BERTH_OK, "the chip became unhealthy");
          slot.Finish();
        }
      }
    });
  }
}

CONFORMANCE_CASE(Queues, CloseEndsTheJobsInFlight, Q7) {
  const Workload workload = AnyWorkload(rig);
  for (int round = 0; round < 3; ++round) {
    Loaded loaded(rig, workload);
    std::list<Slot> slots = AllSlots(loaded);
    for (Slot& slot : slots) slot.Prepare(0);
    for (Slot& slot : slots) slot.TrySubmit().Must();
    rig.Close();
    Linger();
    for (Slot& slot : slots) {
      const Ending ending = slot.Await();
      ending.MustBe({BERTH_OK, BERTH_ABORTED}, "in flight at close()");
      Require(slot.output() == ending.output, "a job's output changed after its completion");
      Require(ending.status != BERTH_OK || workload.steps[0].judge(AsBytes(ending.output)).ok(),
              "a job that close() cut short reported BERTH_OK");
    }
    rig.TryOpen().Must();
  }
}

CONFORMANCE_CASE(Queues, HealthCountsTheJobs, Q8) {
  Loaded loaded(rig, AnyWorkload(rig));
  Slot slot(loaded);
  for (int i = 0; i < 3; ++i) {
    const berth_chip_health before = rig.Health(rig.chip());
    slot.Run();
    const berth_chip_health after = rig.Health(rig.chip());
    Require(after.status == BERTH_OK && after.jobs_failed == before.jobs_failed,
            "a good job left the chip unhealthy, or counted as failed");
    Require(after.jobs_completed == before.jobs_completed + 1 && after.jobs_in_flight == 0,
            "one job took jobs_completed from ", before.jobs_completed, " to ",
            after.jobs_completed, ", and left jobs_in_flight at ", after.jobs_in_flight);
    Require(after.progress != before.progress, "progress stood still through a job");
  }
}

CONFORMANCE_CASE(Queues, RefusesPlansThatWouldOverrun, Q9) {
  Loaded loaded(rig, AnyWorkload(rig));
  Slot slot(loaded);
  const auto refuse = [&](std::string_view flaw, void (*spoil)(PlanPart&)) {
    std::vector<PlanPart> parts = slot.Parts();
    spoil(parts[0]);
    berth_plan* plan = nullptr;
    TryCreatePlan(rig, parts, &plan).MustBe({BERTH_INVALID_ARGUMENT}, flaw);
  };
  refuse("with too small an input", [](PlanPart& part) { --part.input.size; });
  refuse("with too small an output", [](PlanPart& part) { --part.output.size; });
  refuse("with a span outside its allocation", [](PlanPart& part) { part.output.offset += 4096; });
  refuse("with an upload from outside its host memory",
         [](PlanPart& part) { part.uploads[0].host_offset = UINT64_MAX; });
  refuse("with a download to outside its host memory",
         [](PlanPart& part) { part.downloads[0].host_offset += uint64_t{1} << 32; });
  berth_plan* plan = nullptr;
  TryCreatePlan(rig, {}, &plan).MustBe({BERTH_INVALID_ARGUMENT}, "with no part");
  slot.Run();
}

}  // namespace
}  // namespace berth::conformance
