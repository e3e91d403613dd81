// Which commands a driver is sent, and resets that overlap other calls or never return.

#include "driver_shim/driver.h"

#include <atomic>
#include <future>

#include "base/testing.h"
#include "driver_shim/copy_job.h"
#include "driver_shim/open_driver.h"
#include "driver_shim/plugin.h"

namespace berth {
namespace {

using std::chrono::milliseconds;

constexpr auto kPatience = std::chrono::minutes(1);

// The operands all have the location 0, as before memory is planned.
Command Softmax(uint32_t length) {
  const berth_operand operand = {.space = BERTH_SPACE_WORKSPACE,
                                 .tensor = MakeTensor(BERTH_TYPE_F32, {1, length, 1})};
  return Completed({BERTH_OP_SOFTMAX, {{}, operand, operand}});
}

TEST(DriverTest, ARefusedCommandIsNamedWithTheDriversReason) {
  for (const std::string isolate : {"false", "true"}) {
    const auto driver = Must(OpenDriver("sim:threads=1,lacks=mix+softmax,isolate=" + isolate));
    const auto is_refused =
        FailsWith("the driver sim lacks the op softmax for f32: its spec has lacks=softmax");
    EXPECT_THAT(driver->CheckSupport(0, Softmax(4)), is_refused);
    EXPECT_THAT(driver->LoadProgram(0, {.commands = {Softmax(4)}}), is_refused);
  }
  EXPECT_THAT(OpenDriver("sim:lacks=mix+sofmax"), FailsWith("\"sofmax\": expected the name"));
}

TEST(DriverTest, AWorkerIsAskedOnlyOnceAboutACommandAtAnyLocation) {
  const auto driver = Must(OpenDriver("sim:threads=1,isolate=true"));
  Command command = Softmax(4);
  const absl::Status answer = driver->CheckSupport(0, command);
  driver->InjectFault(0, "driver-crash", 0).IgnoreError();
  command.operands.back().location = 64;
  EXPECT_EQ(driver->CheckSupport(0, command), answer);
  // The worker's death is not taken for an answer.
  EXPECT_EQ(ToAbi(driver->CheckSupport(0, Softmax(5))), BERTH_DEVICE_LOST);
  ASSERT_OK(driver->Reset(0, BERTH_RESET_WORKER, kPatience));
  EXPECT_EQ(driver->CheckSupport(0, Softmax(5)), answer);
}

TEST(DriverTest, ADriverWithoutSupportsCommandHearsOfNoLaterOp) {
  static berth_driver_api api = *Must(LoadPlugin(Must(FindPlugin({.plugin = "sim"}))));
  api.struct_size = offsetof(berth_driver_api, supports_command);
  api.supports = [](berth_driver*, uint32_t, uint32_t op, uint32_t) {
    EXPECT_LE(op, uint32_t{BERTH_LAST_ORIGINAL_OP});
    return 1;
  };
  const auto fail = [](auto...) -> berth_status { return BERTH_INTERNAL; };
  api.supports_command = fail;
  api.measure_program = fail;
  api.load_program = fail;
  const auto driver = Must(Driver::Open(api, {}, 1));
  const auto is_refused = FailsWith("lacks the op softmax for f32: a driver without supports_");
  EXPECT_THAT(driver->MeasureProgram(0, {.commands = {Softmax(4)}}), is_refused);
  EXPECT_THAT(driver->LoadProgram(0, {.commands = {Softmax(4)}}), is_refused);
}

TEST(DriverTest, ADriverWhoseResetCannotBeInterruptedIsLeftOpen) {
  // The simulator as a third party would write it: with no extension, and a reset that blocks.
  static std::atomic<bool> may_return = false;
  static std::atomic<bool> was_closed = false;
  static std::atomic<berth_driver*> left_open = nullptr;
  static const berth_driver_api& sim = *Must(LoadPlugin(Must(FindPlugin({.plugin = "sim"}))));
  static berth_driver_api api = sim;
  api.get_extension = nullptr;
  api.close = [](berth_driver*) { was_closed = true; };
  api.reset = [](berth_driver* driver, uint32_t, uint32_t, berth_error*) -> berth_status {
    left_open = driver;
    may_return.wait(false);
    return BERTH_OK;
  };
  auto driver = Must(Driver::Open(api, {}, 1));
  EXPECT_THAT(driver->Reset(0, BERTH_RESET_DOMAIN, milliseconds(10)),
              FailsWith("did not end within 10 ms"));
  driver.reset();
  EXPECT_FALSE(was_closed);
  may_return = true;
  may_return.notify_all();
  sim.close(left_open);
}

TEST(DriverTest, TheWaitForAResetCanBeCancelled) {
  const auto driver = Must(OpenDriver("sim:threads=1"));
  ASSERT_OK(driver->InjectFault(0, "reset-hang", 0));
  std::stop_source stop;
  auto reset = std::async(std::launch::async, [&] {
    return driver->Reset(0, BERTH_RESET_DOMAIN, std::chrono::hours(1), stop.get_token());
  });
  EXPECT_EQ(reset.wait_for(milliseconds(20)), std::future_status::timeout);
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(reset.get()));
}

// Allocates, writes and plans, as a load does.
absl::Status Load(Driver& driver) {
  const berth_tensor tensor = MakeTensor(BERTH_TYPE_F32, {64, 256});
  const std::vector<float> values(ElementCount(tensor), 1);
  BERTH_ASSIGN_OR_RETURN(const uint64_t size,
                         driver.MeasureTensor(0, BERTH_SPACE_PARAMETER, tensor));
  BERTH_ASSIGN_OR_RETURN(const auto memory, driver.Allocate(0, size));
  const berth_span span = {memory.get(), 0, size};
  for (uint64_t row = 0; row < 64; row += 16) {
    BERTH_RETURN_IF_ERROR(driver.WriteTensor(
        span, Sized<berth_tensor_rows>(
                  {.tensor = tensor, .first_row = row, .row_count = 16, .data = values.data()})));
  }
  BERTH_ASSIGN_OR_RETURN(const auto program, driver.LoadProgram(0, {}));
  const PlanPart part = {.program = program.get(), .workspace = span};
  return driver.CreatePlan({&part, 1}).status();
}

class ResetDuringLoadTest : public testing::TestWithParam<std::pair<std::string, uint32_t>> {};
INSTANTIATE_TEST_SUITE_P(
    Levels, ResetDuringLoadTest,
    testing::Values(std::pair("sim:threads=1", BERTH_RESET_DOMAIN),
                    std::pair("sim:threads=1,isolate=true", BERTH_RESET_DOMAIN),
                    std::pair("sim:threads=1,isolate=true", BERTH_RESET_WORKER)));

TEST_P(ResetDuringLoadTest, TheLoadIsAbortedAndLeavesNothingBehind) {
  const auto driver = Must(OpenDriver(GetParam().first));
  std::atomic<int> aborted = 0;
  const auto keep_loading = [&] {
    while (aborted < 20) {
      const absl::Status status = Load(*driver);
      EXPECT_TRUE(status.ok() || absl::IsAborted(status)) << status;
      if (!status.ok()) ++aborted;
    }
  };
  std::array loaders = {std::async(std::launch::async, keep_loading),
                        std::async(std::launch::async, keep_loading)};
  for (const auto& loader : loaders) {
    while (loader.wait_for(milliseconds(2)) != std::future_status::ready) {
      EXPECT_OK(driver->Reset(0, GetParam().second, kPatience));
    }
  }
  EXPECT_EQ(Must(driver->MemoryStatistics(0)).used_bytes, 0U);
  CopyJob job(*driver, 0);
  ASSERT_OK(job.Submit(3));
  EXPECT_EQ(Must(job.Await()), 3);
}

}  // namespace
}  // namespace berth
