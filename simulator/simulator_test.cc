// The simulator through its plugin, in this process and in a worker.

#include <future>

#include "base/byte_size.h"
#include "base/testing.h"
#include "driver_shim/open_driver.h"
#include "driver_shim/plugin.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr auto kPatience = std::chrono::minutes(1);

// A plan that gathers row 0 of its input into its output.
class CopyJob final : public CompletionListener {
 public:
  CopyJob(Driver& driver, uint32_t chip)
      : driver_(driver),
        registration_(Must(driver.Register(chip, host_))),
        memory_(Must(driver.Allocate(chip, 512))) {
    const berth_tensor row = MakeTensor(BERTH_TYPE_F32, {1, 1});
    const Command gather = {BERTH_OP_GATHER,
                            {{},
                             {BERTH_SPACE_INPUT, 0, 4, MakeTensor(BERTH_TYPE_I32, {1})},
                             {BERTH_SPACE_INPUT, 0, 0, row},
                             {BERTH_SPACE_OUTPUT, 0, 0, row}}};
    program_ = Must(
        driver.LoadProgram(chip, {.commands = {gather}, .regions = {.input = 8, .output = 4}}));
    part = {.program = program_.get(),
            .input = {memory_.get(), 0, 8},
            .output = {memory_.get(), 256, 4}};
    part.uploads = {{registration_.get(), 0, part.input}};
    part.downloads = {{registration_.get(), 8, part.output}};
    plan_ = Must(driver.CreatePlan({&part, 1}));
  }
  virtual ~CopyJob() { driver_.Forget(*this); }

  absl::Status Submit(float value) {
    MutableViewAs<float>(host_.bytes())[0] = value;
    done_ = {};
    result_ = done_.get_future();
    return driver_.Submit(plan_.get(), *this);
  }

  absl::StatusOr<float> Await() {
    const absl::Status status = result_.get();
    driver_.Forget(*this);  // Waits for OnCompletion() to return.
    BERTH_RETURN_IF_ERROR(status);
    return ViewAs<float>(host_.bytes())[2];
  }

  PlanPart part;

 private:
  void OnCompletion(Completion completion) override { done_.set_value(completion.status); }

  Driver& driver_;
  Mapping host_ = Must(Mapping::Shareable(12));
  DriverObject<berth_host_memory> registration_;
  DriverObject<berth_memory> memory_;
  DriverObject<berth_program> program_;
  DriverObject<berth_plan> plan_;
  std::promise<absl::Status> done_;
  std::future<absl::Status> result_;
};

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

TEST_P(SimulatorTest, WrongSpecsAreExplained) {
  const auto open = [](const std::string& options) {
    return OpenDriver("sim:isolate=" + GetParam() + "," + options);
  };
  EXPECT_THAT(open("chip=2"), FailsWith("options are boards, chips"));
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
