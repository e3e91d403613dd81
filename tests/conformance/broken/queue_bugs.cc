// Bugs in jobs, completions, chips, resets and faults.

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <thread>

#include "tests/conformance/broken/wrapper.h"

namespace berth::broken {
namespace {

using std::chrono::milliseconds;

// It reports the end of the compute, and downloads afterwards.
BUG(CompletesEarly) {
  InterceptCompletions(api, [](const berth_completion&) {});
  api.submit = [](auto driver, const berth_job* job, auto error) {
    Deliver(Sized<berth_completion>({.job_id = job->id}));
    return Sim().submit(driver, job, error);
  };
}

BUG(LosesACompletion) {
  InterceptCompletions(api, [count = 0](const berth_completion& completion) mutable {
    if (++count != 256) Deliver(completion);
  });
}

BUG(CompletesTwice) {
  InterceptCompletions(api, [count = 0](const berth_completion& completion) mutable {
    if (++count % 100 == 0) Deliver(completion);
    Deliver(completion);
  });
}

BUG(JobIdsHave32Bits) {
  InterceptCompletions(api, [](berth_completion completion) {
    completion.job_id = static_cast<uint32_t>(completion.job_id);
    Deliver(completion);
  });
}

// It captures the input when it first records a plan.
BUG(BakesInTheInput) {
  DistortInputs(api, [](const Sight& sight) {
    static std::map<const berth_plan*, std::vector<std::byte>> first;
    const auto entry = first.try_emplace(sight.plan, sight.input.begin(), sight.input.end()).first;
    std::ranges::copy(entry->second, sight.input.begin());
  });
}

// It sends jobs in pairs, from a stack.
BUG(RunsTheLatestFirst) {
  api.submit = [](auto driver, const berth_job* job, auto error) -> berth_status {
    static std::optional<berth_job> held;
    if (!held) {
      held = *job;
      return BERTH_OK;
    }
    const berth_job earlier = *std::exchange(held, std::nullopt);
    const berth_status status = Sim().submit(driver, job, error);
    return status == BERTH_OK ? Sim().submit(driver, &earlier, error) : status;
  };
}

// It keeps a program's upload descriptor, so pong reads ping's input.
BUG(SlotsShareAnUpload) {
  RewritePlans(api, [](PlanPart& part) {
    static std::map<const berth_program*, berth_host_memory*> first;
    part.uploads[0].host = first.try_emplace(part.program, part.uploads[0].host).first->second;
  });
}

// All threads fill one descriptor, and then ring the doorbell.
BUG(SubmitIsNotThreadSafe) {
  api.submit = [](auto driver, const berth_job* job, auto error) {
    static std::atomic<uint64_t> descriptor;
    descriptor = job->id;
    std::this_thread::sleep_for(milliseconds(2));
    const auto own = Sized<berth_job>({.id = descriptor, .plan = job->plan});
    return Sim().submit(driver, &own, error);
  };
}

BUG(DropsAbortedJobs) {
  InterceptCompletions(api, [](const berth_completion& completion) {
    if (completion.status != BERTH_ABORTED) Deliver(completion);
  });
}

template <uint64_t kStep>
berth_status CountQueriesAsProgress(berth_driver* driver, uint32_t chip, berth_chip_health* health,
                                    berth_error* error) {
  static std::atomic<uint64_t> progress = 0;
  const berth_status status = Sim().query_health(driver, chip, health, error);
  health->progress = progress += kStep;
  return status;
}

BUG(ShowsNoProgress) { api.query_health = CountQueriesAsProgress<0>; }

BUG(AlwaysShowsProgress) { api.query_health = CountQueriesAsProgress<1>; }

BUG(TrustsSpanSizes) {
  RewritePlans(api, [](PlanPart& part) { part.input.size = part.uploads[0].device.size; });
}

BUG(UsesTheFirstChipForAll) {
  api.allocate = [](auto driver, auto, auto... rest) { return Sim().allocate(driver, 0, rest...); };
  api.load_program = [](auto driver, auto, auto... rest) {
    return Sim().load_program(driver, 0, rest...);
  };
  api.register_host_memory = [](auto driver, auto, auto... rest) {
    return Sim().register_host_memory(driver, 0, rest...);
  };
}

BUG(RunsOnlyTheFirstPart) {
  api.create_plan = [](auto driver, const berth_plan_desc* desc, auto plan, auto error) {
    const auto own = Sized<berth_plan_desc>({.parts = desc->parts, .part_count = 1});
    return Sim().create_plan(driver, &own, plan, error);
  };
}

BUG(DeadlocksInReset) {
  api.reset = [](auto...) {
    std::promise<berth_status> never;
    return never.get_future().get();
  };
}

BUG(ResetHitsANeighbour) {
  api.reset = [](auto driver, auto chip, uint32_t level, auto error) {
    const berth_status status = Sim().reset(driver, chip, level, error);
    return status == BERTH_OK && level == BERTH_RESET_DOMAIN
               ? Sim().reset(driver, chip ^ 1, level, error)
               : status;
  };
}

BUG(EveryResetIsFull) {
  api.reset = [](auto driver, auto chip, auto, auto error) {
    return Sim().reset(driver, chip, BERTH_RESET_DOMAIN, error);
  };
}

BUG(ResetKeepsOldObjects) {
  api.reset = [](auto driver, auto chip, auto, auto error) {
    return Sim().reset(driver, chip, BERTH_RESET_COMPUTE_UNIT, error);
  };
}

BUG(SwallowsFaults) {
  InterceptCompletions(api, [](berth_completion completion) {
    if (completion.status == BERTH_COMPUTE_FAULT) completion.status = BERTH_OK;
    Deliver(completion);
  });
}

BUG(ResetsByItself) {
  api.submit = [](auto driver, auto job, auto error) {
    const berth_status status = Sim().submit(driver, job, error);
    if (status != BERTH_DEVICE_LOST) return status;
    Sim().reset(driver, 0, BERTH_RESET_DOMAIN, error);
    return Sim().submit(driver, job, error);
  };
}

BUG(SubmitWaitsForTheJob) {
  static std::atomic<uint64_t> latest = 0;
  InterceptCompletions(api, [](const berth_completion& completion) {
    Deliver(completion);
    latest = completion.job_id;
  });
  api.submit = [](auto driver, const berth_job* job, auto error) {
    const berth_status status = Sim().submit(driver, job, error);
    while (status == BERTH_OK && latest != job->id) std::this_thread::sleep_for(milliseconds(1));
    return status;
  };
}

BUG(CompletesRefusedJobs) {
  InterceptCompletions(api, Deliver);
  api.submit = [](auto driver, const berth_job* job, auto error) {
    const berth_status status = Sim().submit(driver, job, error);
    if (status != BERTH_OK) Deliver(Sized<berth_completion>({.job_id = job->id, .status = status}));
    return status;
  };
}

BUG(BlamesTheFirstChip) {
  InterceptCompletions(api, [](berth_completion completion) {
    completion.chip = 0;
    Deliver(completion);
  });
}

}  // namespace
}  // namespace berth::broken
