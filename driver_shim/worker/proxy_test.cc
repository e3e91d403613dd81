// The proxy with real worker processes: calls that overlap, and workers that stop or will not die.
// The conformance suite checks that it is a correct driver.

#include <sys/resource.h>

#include <atomic>
#include <future>
#include <numeric>

#include "base/testing.h"
#include "driver_shim/copy_job.h"
#include "driver_shim/open_driver.h"
#include "driver_shim/plugin.h"
#include "driver_shim/test_workers.h"

// A stopped process that SIGKILL does not reach stands for one that is stuck in the kernel.
static std::atomic<pid_t> unkillable = 0;
// NOLINTBEGIN(clang-diagnostic-reserved-identifier): the linker's --wrap gives these names.
extern "C" int __real_kill(pid_t id, int signal);
extern "C" int __wrap_kill(pid_t id, int signal) {
  return id == unkillable && signal == SIGKILL ? 0 : __real_kill(id, signal);
}
// NOLINTEND(clang-diagnostic-reserved-identifier)

namespace berth {
namespace {

using std::chrono::milliseconds;
using testing::HasSubstr;

constexpr milliseconds kLong = std::chrono::minutes(1);
constexpr milliseconds kShort{800};

// Two boards of one chip, each with its worker.
std::unique_ptr<Driver> Open(milliseconds patience, std::string_view plugin = "sim") {
  return Must(OpenDriver(absl::StrCat(plugin, ":boards=2,chips=1,threads=1,isolate=true"),
                         {.worker_patience = patience}));
}

// Starts a call, and returns once it has been blocked for a while.
template <typename Function>
auto StartBlocked(const Function& function) {
  auto call = std::async(std::launch::async, function);
  EXPECT_EQ(call.wait_for(milliseconds(100)), std::future_status::timeout);
  return call;
}

void ExpectWorking(Driver& driver, uint32_t chip) {
  EXPECT_EQ(Must(driver.QueryHealth(chip)).status, BERTH_OK);
  CopyJob job(driver, chip);
  ASSERT_OK(job.Submit(7));
  EXPECT_EQ(Must(job.Await()), 7);
}

TEST(ProxyTest, JobsAndHealthDoNotQueueBehindALoadOrAResetInTheSameWorker) {
  const auto driver = Open(kLong);
  ASSERT_OK(driver->InjectFault(0, "reset-hang", 0));
  ASSERT_OK(driver->InjectFault(0, "slow-load", 0));
  auto reset = StartBlocked([&] { return driver->Reset(0, BERTH_RESET_DOMAIN, kLong); });
  auto load = StartBlocked([&] { return driver->Allocate(0, 8).status(); });
  ExpectWorking(*driver, 0);

  // Both are still under way, and a new worker ends them.
  ASSERT_OK(driver->Reset(0, BERTH_RESET_WORKER, kLong));
  EXPECT_TRUE(absl::IsAborted(reset.get()));
  EXPECT_TRUE(absl::IsAborted(load.get()));
  ExpectWorking(*driver, 0);
}

TEST(ProxyTest, AFrozenWorkerHoldsUpOnlyItsOwnChips) {
  const auto driver = Open(kLong);
  Freeze(WorkerIds()[0]);
  auto health = StartBlocked([&] { return driver->QueryHealth(0); });
  ASSERT_OK(driver->Reset(1, BERTH_RESET_WORKER, kLong));
  ExpectWorking(*driver, 1);
  EXPECT_EQ(health.wait_for(milliseconds(0)), std::future_status::timeout);

  ASSERT_OK(driver->Reset(0, BERTH_RESET_WORKER, kLong));
  EXPECT_OK(health.get());
  ExpectWorking(*driver, 0);
}

TEST(ProxyTest, AFrozenWorkerIsLostOnceItsPatienceIsUsedUpEvenDuringASlowCall) {
  const auto driver = Open(kShort);
  Freeze(WorkerIds()[0]);
  auto load = StartBlocked([&] { return driver->Allocate(0, 8).status(); });
  const berth_chip_health health = Must(driver->QueryHealth(0));
  EXPECT_EQ(health.status, BERTH_DEVICE_LOST);
  EXPECT_EQ(health.reset_level, BERTH_RESET_WORKER);
  EXPECT_THAT(health.reason, HasSubstr("did not answer for 800 ms"));
  EXPECT_EQ(ToAbi(load.get()), BERTH_DEVICE_LOST);
  ExpectWorking(*driver, 1);
}

TEST(ProxyTest, AQuickCallMayWaitForASlowOneInADriverWithOneLock) {
  const auto driver = Open(kShort, "driver_shim/worker/libberth_one_lock.so");
  ASSERT_OK(driver->InjectFault(0, "slow-load", 0));
  auto load = StartBlocked([&] { return driver->Allocate(0, 8).status(); });
  EXPECT_EQ(Must(driver->QueryHealth(0)).status, BERTH_OK);
  EXPECT_OK(load.get());
}

TEST(ProxyTest, AWorkerThatWillNotDieFailsItsOwnChipsUntilItDoes) {
  const auto driver = Open(kShort);
  CopyJob job(*driver, 0);
  ASSERT_OK(driver->InjectFault(0, "hang", 0));
  ASSERT_OK(job.Submit(1));
  Freeze(unkillable = WorkerIds()[0]);

  auto reset = StartBlocked([&] { return driver->Reset(0, BERTH_RESET_WORKER, kLong); });
  EXPECT_EQ(Must(driver->QueryHealth(0)).status, BERTH_DEVICE_LOST);
  ExpectWorking(*driver, 1);
  EXPECT_THAT(reset.get(), FailsWith("was killed and has not exited"));
  EXPECT_TRUE(absl::IsDeadlineExceeded(driver->Reset(0, BERTH_RESET_WORKER, milliseconds(10))));
  EXPECT_FALSE(job.HasEnded()) << "the worker may still write to the job's memory";

  kill(unkillable.exchange(0), SIGKILL);
  EXPECT_TRUE(absl::IsAborted(job.Await().status()));
  // The overdue reset goes on now, and may overtake this one.
  if (!driver->Reset(0, BERTH_RESET_WORKER, kLong).ok())
    ASSERT_OK(driver->Reset(0, BERTH_RESET_WORKER, kLong));
  ExpectWorking(*driver, 0);
}

TEST(ProxyTest, ADriverClosesAlthoughAWorkerWillNotDie) {
  const auto driver = Open(kShort);
  CopyJob job(*driver, 0);
  ASSERT_OK(driver->InjectFault(0, "hang", 0));
  ASSERT_OK(job.Submit(1));
  Freeze(unkillable = WorkerIds()[0]);
  EXPECT_TRUE(absl::IsDeadlineExceeded(driver->Reset(0, BERTH_RESET_WORKER, milliseconds(100))));
  driver->Close();
  EXPECT_TRUE(absl::IsAborted(job.Await().status()));
  EXPECT_THAT(WorkerIds(), testing::ElementsAre(unkillable.load()));

  kill(unkillable.exchange(0), SIGKILL);
  while (!WorkerIds().empty()) std::this_thread::yield();  // It is still reaped.
}

TEST(ProxyTest, APauseOfTheServerAndItsWorkersIsNobodysFault) {
  const auto driver = Open(kShort);
  const pid_t worker = WorkerIds()[0];
  Freeze(worker);
  auto reset = StartBlocked([&] { return driver->Reset(0, BERTH_RESET_COMPUTE_UNIT, 2 * kShort); });
  auto health = StartBlocked([&] { return Must(driver->QueryHealth(0)); });
  PauseThisProcess(3 * kShort);
  EXPECT_EQ(health.wait_for(milliseconds(50)), std::future_status::timeout);
  kill(worker, SIGCONT);
  EXPECT_EQ(health.get().status, BERTH_OK);
  EXPECT_OK(reset.get());
}

TEST(ProxyTest, CallsShareTheConnectionsThereAreWhenDescriptorsRunOut) {
  const auto driver = Open(kLong);
  const pid_t worker = WorkerIds()[0];
  Freeze(worker);
  auto first = StartBlocked([&] { return Must(driver->QueryHealth(0)); });
  rlimit limit = {};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
  const rlimit few = {3, limit.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  auto second = StartBlocked([&] { return Must(driver->QueryHealth(0)); });
  kill(worker, SIGCONT);
  EXPECT_EQ(first.get().status, BERTH_OK);
  EXPECT_EQ(second.get().status, BERTH_OK);
  // A new worker does need descriptors, and the error says that the chip is not to blame.
  EXPECT_TRUE(absl::IsResourceExhausted(driver->Reset(0, BERTH_RESET_WORKER, kLong)));
  EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  ASSERT_OK(driver->Reset(0, BERTH_RESET_WORKER, kLong));
  ExpectWorking(*driver, 0);
}

TEST(ProxyTest, ThreadsMoveDataOfAnySizeWithoutMixingIt) {
  DriverSpec spec = Must(DriverSpec::Parse("sim:threads=1,isolate=true"));
  berth_driver_api api = *Must(ResolveDriver(spec, kLong));
  // Driver has no plain write or read, so the test keeps the handle for itself.
  static berth_driver* handle = nullptr;
  static const auto kOpen = api.open;
  api.open = [](const berth_open_args* args, berth_driver** opened, berth_error* error) {
    const berth_status status = kOpen(args, opened, error);
    handle = *opened;
    return status;
  };
  const auto driver = Must(Driver::Open(api, spec, 1));
  const auto round_trips = [&](uint32_t first) {
    // The shared buffer grows, is dropped for its size, and is made again.
    for (const size_t count : {1, 100'000, 7, 1'500'000, 300'000, 1}) {
      std::vector<uint32_t> written(count);
      std::iota(written.begin(), written.end(), first);
      const auto memory = Must(driver->Allocate(0, 4 * count));
      const berth_span span = {memory.get(), 0, 4 * count};
      std::vector<uint32_t> read(count);
      berth_error error;
      ASSERT_EQ(api.write(handle, &span, written.data(), &error), BERTH_OK);
      ASSERT_EQ(api.read(handle, &span, read.data(), &error), BERTH_OK);
      EXPECT_TRUE(read == written) << count;
    }
  };
  std::vector<std::future<void>> threads;
  for (uint32_t i = 0; i < 4; ++i)
    threads.push_back(std::async(std::launch::async, round_trips, i << 24));
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace
}  // namespace berth
