// Plans, jobs and completions on one chip.

#include <algorithm>
#include <list>
#include <numeric>
#include <thread>

#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

// For what a driver may get right by luck.
constexpr size_t kRounds = 30;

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

CONFORMANCE_CASE(Queues, EveryTransferOfAPlanIsMade, Q1) {
  Loaded loaded(rig, AnyWorkload(rig));
  Slot slot(loaded);
  // Each transfer is cut in two where it can be, and else is made twice.
  PlanPart part = slot.Parts()[0];
  const uint64_t alignment = rig.info(rig.chip()).alignment;
  for (std::vector<berth_transfer>* transfers : {&part.uploads, &part.downloads}) {
    berth_transfer second = transfers->front();
    if (const uint64_t half = second.device.size / 2 / alignment * alignment; half > 0) {
      transfers->front().device.size = half;
      second = {second.host,
                second.host_offset + half,
                {second.device.memory, second.device.offset + half, second.device.size - half}};
    }
    transfers->push_back(second);
  }
  const Owned<berth_plan> plan = CreatePlan(rig, {part});
  for (size_t step = 0; step < 3; ++step) {
    slot.Prepare(step);
    uint64_t job = 0;
    rig.Submit(plan.get(), AsBytes(slot.output()), job).Must();
    slot.Check(rig.Await(job));
  }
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
  const std::vector<Workload> workloads = WorkloadsOfEachKind(rig);
  for (int round = 0; round < 3; ++round) {
    const Workload& workload = round == 0 ? workloads.front() : workloads.back();
    Loaded loaded(rig, workload);
    std::list<Slot> slots = AllSlots(loaded);
    SubmitAll(slots, TimeAndPrepare(slots) * round / 4);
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

CONFORMANCE_CASE_AND_AFTER_RESETS(Queues, HealthCountsTheJobs, Q8) {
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

CONFORMANCE_CASE(Queues, CommandsCanBeTimed, Q10) {
  const auto* profile =
      static_cast<const berth_profile_extension*>(rig.Extension(BERTH_PROFILE_EXTENSION));
  const char* const lack = "the driver cannot time commands";
  if (profile == nullptr) Unsupported(lack);
  Loaded loaded(rig, WorkloadsOfEachKind(rig).back());
  Slot slot(loaded);
  const Owned<berth_plan> plan = CreatePlan(rig, slot.Parts());
  const auto count =
      static_cast<uint32_t>(loaded.workload().programs[0].segments[0][0].commands.size());
  std::vector<uint64_t> times(count + 1);
  const auto get = [&](uint32_t part, uint32_t length) {
    return rig.Call("get_command_times", profile->get_command_times, rig.driver(), plan.get(), part,
                    length, times.data());
  };
  const Reply started = rig.Call("set_timing", profile->set_timing, rig.driver(), plan.get(), 1);
  if (started.status == BERTH_UNSUPPORTED) Unsupported(lack);
  started.Must();
  for (size_t step = 0; step < 3; ++step) {
    slot.Prepare(step);
    uint64_t job = 0;
    const auto start = std::chrono::steady_clock::now();
    rig.Submit(plan.get(), AsBytes(slot.output()), job).Must();
    const Ending ending = rig.Await(job);
    const uint64_t elapsed =
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    slot.Check(ending);
    get(0, count).Must();
    const uint64_t sum = std::reduce(times.begin(), times.end());
    Require((sum > 0 || count == 0) && sum <= elapsed && times.back() == 0, "the commands took ",
            sum, " ns, in a job of ", elapsed);
  }
  get(0, count + 1).MustBe({BERTH_INVALID_ARGUMENT}, "for one command too many");
  get(1, count).MustBe({BERTH_INVALID_ARGUMENT}, "for a part that the plan lacks");
  rig.Call("set_timing", profile->set_timing, rig.driver(), plan.get(), 0).Must();
  get(0, count).MustBe({BERTH_INVALID_ARGUMENT}, "with timing off");
}

}  // namespace
}  // namespace berth::conformance
