// A job that is in flight while the server and its worker are stopped, as by SIGSTOP.

#include <future>

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "driver_shim/open_driver.h"
#include "driver_shim/test_workers.h"
#include "executor/kv_pages.h"
#include "executor/resident_model.h"

namespace berth {
namespace {

TEST(PauseTest, AJobSurvivesAPauseOfThreeWatchdogPeriods) {
  constexpr std::chrono::milliseconds kWatchdog{800};
  const auto calbin = TinyCalbin();
  const auto driver =
      Must(OpenDriver("sim:threads=1,isolate=true,pace=3000", {.worker_patience = kWatchdog}));
  const Chip chip = {"sim0-0", driver.get(), 0};
  const Footprint footprint = Must(Footprint::Measure(*calbin, 0, chip, 1 + kGoldenPages, 1));
  const auto model =
      Must(ResidentModel::Load(calbin, {&chip, 1}, {&footprint, 1}, 1 + kGoldenPages));
  ASSERT_OK(model->StartGeneration(1));
  const pid_t worker = WorkerIds()[0];

  JobSlot& slot = model->slot(0);
  const manifest::GoldenStep& step = calbin->manifest().golden(0);
  std::ranges::copy(AsBytes(step.input()), slot.Prepare(static_cast<int>(step.program())).begin());
  slot.Submit();
  Freeze(worker);
  auto job = std::async(std::launch::async, [&] {
    while (!slot.Await(kWatchdog)) {
    }
  });
  // By then the watchdog has asked the worker for its health, and waits for the answer.
  job.wait_for(kWatchdog / 4);
  PauseThisProcess(3 * kWatchdog);
  job.wait_for(kWatchdog / 16);
  kill(worker, SIGCONT);
  job.get();
  EXPECT_FALSE(slot.failure().has_value()) << slot.failure()->cause;
  EXPECT_EQ(Must(driver->QueryHealth(0)).status, BERTH_OK);
}

}  // namespace
}  // namespace berth
