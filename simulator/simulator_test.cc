// The simulator through its plugin, in this process and in a worker.

#include <future>

#include "base/byte_size.h"
#include "base/testing.h"
#include "driver_shim/copy_job.h"
#include "driver_shim/open_driver.h"
#include "driver_shim/plugin.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using std::chrono::milliseconds;

constexpr auto kPatience = std::chrono::minutes(1);

class SimulatorTest : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Driver> Open(const std::string& options) {
    return Must(OpenDriver(absl::StrCat("sim:threads=1,isolate=", GetParam(), ",", options)));
  }
};
INSTANTIATE_TEST_SUITE_P(Isolated, SimulatorTest, testing::Values("false", "true"));

TEST_P(SimulatorTest, EachChipHasItsOwnBoundedMemory) {
  const auto driver = Open("memory=1MiB");
  auto most = Must(driver->Allocate(0, kMiB - 300));
  EXPECT_TRUE(absl::IsResourceExhausted(driver->Allocate(0, 257).status()));
  EXPECT_OK(driver->Allocate(1, kMiB));
  most.reset();
  EXPECT_EQ(Must(driver->MemoryStatistics(0)).used_bytes, 0U);
}

TEST_P(SimulatorTest, APlanReplaysWithNewContentsAndCannotReachPastItsSpans) {
  const auto driver = Open("");
  CopyJob job(*driver, 0);
  for (const float value : {1.5F, -2.0F}) {
    ASSERT_OK(job.Submit(value));
    EXPECT_EQ(Must(job.Await()), value);
  }
  const auto elsewhere = Must(driver->Allocate(1, 512));
  job.part.input.size = 4;
  EXPECT_THAT(driver->CreatePlan({&job.part, 1}), FailsWith("has 4 bytes and needs 8"));
  job.part.input = {elsewhere.get(), 0, 8};
  EXPECT_THAT(driver->CreatePlan({&job.part, 1}), FailsWith("another chip's memory"));
}

TEST_P(SimulatorTest, AHungChipHoldsOnlyItsOwnJobUntilAResetAbortsIt) {
  const auto driver = Open("");
  CopyJob hung(*driver, 0);
  CopyJob other(*driver, 1);
  ASSERT_OK(driver->InjectFault(0, "hang", 0));
  ASSERT_OK(hung.Submit(1));
  ASSERT_OK(other.Submit(2));
  EXPECT_EQ(Must(other.Await()), 2);
  EXPECT_EQ(Must(driver->QueryHealth(0)).jobs_in_flight, 1U);
  ASSERT_OK(driver->Reset(0, BERTH_RESET_DOMAIN, kPatience));
  EXPECT_TRUE(absl::IsAborted(hung.Await().status()));
  EXPECT_THAT(hung.Submit(1), FailsWith("before a reset"));
  ASSERT_OK(other.Submit(3));
  EXPECT_EQ(Must(other.Await()), 3);
}

TEST_P(SimulatorTest, LossIsStickyAcrossItsDomainUntilTheDomainIsReset) {
  const auto driver = Open("reset=board");
  ASSERT_OK(driver->InjectFault(0, "device-lost", 0));
  EXPECT_THAT(driver->Allocate(1, 8), FailsWith("fell off the bus"));
  EXPECT_THAT(driver->Reset(0, BERTH_RESET_COMPUTE_UNIT, kPatience), FailsWith("fell off the bus"));
  ASSERT_OK(driver->Reset(0, BERTH_RESET_DOMAIN, kPatience));
  EXPECT_OK(driver->Allocate(1, 8));
}

TEST_P(SimulatorTest, ADuplicateCompletionReachesNobody) {
  const auto driver = Open("");
  CopyJob job(*driver, 0);
  ASSERT_OK(driver->InjectFault(0, "duplicate-completion", 0));
  for (const float value : {1.0F, 2.0F}) {
    ASSERT_OK(job.Submit(value));
    EXPECT_EQ(Must(job.Await()), value);
  }
  EXPECT_EQ(driver->stray_completions(), 1U);
}

TEST_P(SimulatorTest, AHungResetHoldsUpNothingElse) {
  const auto driver = Open("");
  CopyJob other(*driver, 1);
  ASSERT_OK(driver->InjectFault(0, "reset-hang", 0));
  EXPECT_TRUE(absl::IsDeadlineExceeded(driver->Reset(0, BERTH_RESET_DOMAIN, milliseconds(100))));
  EXPECT_EQ(Must(driver->QueryHealth(0)).resets, 0U);
  ASSERT_OK(other.Submit(2));
  EXPECT_EQ(Must(other.Await()), 2);
  EXPECT_OK(driver->Reset(1, BERTH_RESET_DOMAIN, kPatience));
  driver->Close();  // It would never return if the reset were not interrupted.
}

TEST_P(SimulatorTest, ASlowLoadHoldsUpNothingElseAndEndsWithAReset) {
  const auto driver = Open("");
  CopyJob beside(*driver, 0);
  ASSERT_OK(driver->InjectFault(0, "slow-load", 0));
  auto load = std::async(std::launch::async, [&] { return driver->Allocate(0, 8).status(); });
  ASSERT_EQ(load.wait_for(milliseconds(200)), std::future_status::timeout);
  ASSERT_OK(beside.Submit(2));
  EXPECT_EQ(Must(beside.Await()), 2);
  EXPECT_EQ(Must(driver->QueryHealth(0)).status, BERTH_OK);
  EXPECT_OK(driver->Allocate(1, 8));
  EXPECT_OK(driver->Reset(1, BERTH_RESET_DOMAIN, kPatience));
  // The load would have succeeded by now if any of that had waited for it.
  ASSERT_OK(driver->Reset(0, BERTH_RESET_DOMAIN, kPatience));
  EXPECT_TRUE(absl::IsAborted(load.get()));
  EXPECT_EQ(Must(driver->MemoryStatistics(0)).allocation_count, 1U);
}

TEST_P(SimulatorTest, APacedChipSleepsThroughWritesAndResets) {
  const auto driver = Open("pace=1000,reset_ms=100");
  const berth_tensor tensor = MakeTensor(BERTH_TYPE_F32, {197, 1000});  // 0.1 ms at 7.88 GB/s.
  const uint64_t size = Must(driver->MeasureTensor(0, BERTH_SPACE_PARAMETER, tensor));
  const auto memory = Must(driver->Allocate(0, size));
  const std::vector<float> values(ElementCount(tensor));
  const auto start = std::chrono::steady_clock::now();
  ASSERT_OK(driver->WriteTensor(
      {memory.get(), 0, size},
      Sized<berth_tensor_rows>({.tensor = tensor, .row_count = 197, .data = values.data()})));
  const auto written = std::chrono::steady_clock::now();
  EXPECT_GE(written - start, milliseconds(99));
  ASSERT_OK(driver->Reset(0, BERTH_RESET_DOMAIN, kPatience));
  EXPECT_GE(std::chrono::steady_clock::now() - written, milliseconds(100));
}

TEST_P(SimulatorTest, ASkewChangesOnlyItsOwnOp) {
  const auto gather_two = [&](const std::string& options) {
    const auto driver = Open(options);
    CopyJob job(*driver, 0);
    CHECK_OK(job.Submit(2));
    return Must(job.Await());
  };
  EXPECT_EQ(gather_two("skew=gather"), 3);
  EXPECT_EQ(gather_two("skew=gather,skew_percent=25"), 2.5);
  EXPECT_EQ(gather_two("skew=store_kv"), 2);
}

TEST_P(SimulatorTest, WrongSpecsAreExplained) {
  const auto open = [](const std::string& options) {
    return OpenDriver("sim:isolate=" + GetParam() + "," + options);
  };
  EXPECT_THAT(open("chip=2"), FailsWith("options are boards, chips"));
  EXPECT_THAT(open("skew=rope"), FailsWith("the name of an op"));
  EXPECT_THAT(open("chips=0"), FailsWith("from 1 to 64"));
  EXPECT_THAT(open("chips=1,chips=2"), FailsWith("twice"));
  EXPECT_THAT(OpenDriver("tpu"), FailsWith("there is no libberth_tpu.so"));
  EXPECT_THAT(OpenDriver("./missing.so:isolate=" + GetParam()), FailsWith("No such file"));
}

TEST(SimulatorAbiTest, WritesNoMoreOfAStructThanTheCallerHas) {
  const berth_driver_api& api = *Must(LoadPlugin(Must(FindPlugin({.plugin = "sim"}))));
  const auto args =
      Sized<berth_open_args>({.on_completion = [](void*, const berth_completion*) {}});
  berth_driver* driver = nullptr;
  berth_error error;
  ASSERT_EQ(api.open(&args, &driver, &error), BERTH_OK);
  berth_driver_info older = {.struct_size = offsetof(berth_driver_info, chip_count),
                             .chip_count = 77};
  EXPECT_EQ(api.get_driver_info(driver, &older, &error), BERTH_OK);
  EXPECT_EQ(older.device_count, 1U);
  EXPECT_EQ(older.chip_count, 77U);
  EXPECT_EQ(api.get_driver_info(driver, nullptr, &error), BERTH_INVALID_ARGUMENT);
  api.close(driver);
}

}  // namespace
}  // namespace berth
