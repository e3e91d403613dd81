// One fault at a time. tests/faults has many at once.

#include <future>

#include "base/testing.h"
#include "driver_shim/driver.h"
#include "driver_shim/plugin.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// "a" is pinned to sim0-0, and "b" to sim0-1.
std::unique_ptr<Runtime> TwoModels(const RuntimeOptions& options) {
  auto runtime = Must(Runtime::Create(options));
  CHECK_OK(runtime->Load({.name = "a", .path = TinyPath(), .chips = {"sim0-0"}}));
  CHECK_OK(runtime->Load({.name = "b", .path = TinyPath(), .chips = {"sim0-1"}}));
  return runtime;
}

struct Case {
  std::string fault;
  std::string reset;  // The level that it takes, if any.
};
void PrintTo(const Case& value, std::ostream* out) { *out << value.fault; }

class FaultTest : public testing::TestWithParam<std::tuple<Case, std::string>> {};
INSTANTIATE_TEST_SUITE_P(
    Each, FaultTest,
    testing::Combine(testing::Values(Case{"ccu-exception", "compute unit"}, Case{"hang", "domain"},
                                     Case{"corrupt-output", "compute unit"}, Case{"corrupt-once"},
                                     Case{"device-lost", "domain"}, Case{"submit-error"},
                                     Case{"slow-completion"}, Case{"late-completion", "domain"},
                                     Case{"duplicate-completion"}),
                     testing::Values("sim", "sim:isolate=true")));

TEST_P(FaultTest, TheStreamGoesOnExactlyAfterTheLeastResetAndTheNeighbourNeverNotices) {
  const auto& [fault, driver] = GetParam();
  const auto runtime = TwoModels(TestOptions(driver));
  const uint64_t neighbour = runtime->Models()[1].generation;
  ASSERT_OK(runtime->InjectFault("sim0-0", fault.fault, 9));
  ExpectExactAnswer(*runtime, "a");
  AwaitState(*runtime, 0, ChipState::kHealthy);

  std::vector<std::string> resets;
  for (const Event& event : runtime->EventsAfter(0)) {
    if (event.kind == "chip_reset")
      resets.push_back(event.message.substr(0, event.message.find(" reset")));
  }
  EXPECT_EQ(resets, fault.reset.empty() ? std::vector<std::string>() : std::vector{fault.reset});
  EXPECT_EQ(runtime->Models()[1].generation, neighbour);
  EXPECT_EQ(runtime->Health()[1].resets, 0U);
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, runtime->Models()[0].memory_bytes);
}

TEST(RecoveryTest, ACrashedWorkerIsReplacedAndOtherBoardsNeverNotice) {
  const auto runtime = TwoModels(TestOptions("sim:boards=2,isolate=true"));
  ASSERT_OK(runtime->Load({.name = "c", .path = TinyPath(), .chips = {"sim1-0"}}));
  const uint64_t other_board = runtime->Models()[2].generation;
  ASSERT_OK(runtime->InjectFault("sim0-0", "driver-crash", 9));
  ExpectExactAnswer(*runtime, "a");
  ExpectExactAnswer(*runtime, "b");
  EXPECT_EQ(runtime->Health()[1].resets, 1U);
  EXPECT_EQ(runtime->Models()[2].generation, other_board);
  EXPECT_THAT(TwoModels(TestOptions())->InjectFault("sim0-0", "driver-crash"),
              FailsWith("isolate=true"));
}

TEST(RecoveryTest, ABoardsResetRestoresAllOfItsModelsEvenFromADeletedFile) {
  const auto runtime = TwoModels(TestOptions("sim:reset=board"));
  const auto copy = NewTestFolder() / "copy.calbin";
  std::filesystem::copy_file(TinyPath(), copy);
  ASSERT_OK(runtime->Load({.name = "b", .path = copy, .replace = true}));
  std::filesystem::remove(copy);
  ASSERT_OK(runtime->InjectFault("sim0-0", "hang", 9));
  ExpectExactAnswer(*runtime, "a");
  ExpectExactAnswer(*runtime, "b");
  EXPECT_EQ(runtime->Health()[1].resets, 1U);
  EXPECT_EQ(runtime->Health()[1].reset_domain, "sim0");
}

TEST(RecoveryTest, ATwoChipModelSurvivesEitherChipAndOnlyThatOneIsReset) {
  for (const char* fault : {"hang", "device-lost", "ccu-exception"}) {
    for (const int chip : {0, 1}) {
      const auto runtime = Must(Runtime::Create(TestOptions()));
      ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(1, 2)}));
      ASSERT_OK(runtime->InjectFault(absl::StrCat("sim0-", chip), fault, 9));
      ExpectExactAnswer(*runtime, "a", 2);
      EXPECT_EQ(runtime->Health()[chip].resets, 1U) << fault;
      EXPECT_EQ(runtime->Health()[1 - chip].resets, 0U) << fault;
    }
  }
}

TEST(RecoveryTest, AFailedResetIsFollowedByALargerOne) {
  const auto runtime = TwoModels(TestOptions());
  ASSERT_OK(runtime->InjectFault("sim0-0", "reset-failure"));
  ASSERT_OK(runtime->InjectFault("sim0-0", "allocation-failure"));
  ASSERT_OK(runtime->InjectFault("sim0-0", "ccu-exception", 9));
  ExpectExactAnswer(*runtime, "a");
  std::string story;
  for (const Event& event : runtime->EventsAfter(0)) story += event.message + "\n";
  EXPECT_THAT(story, HasSubstr("compute unit reset of sim0-0 failed"));
  EXPECT_THAT(story, HasSubstr("configuration reset of sim0-0 succeeded"));
  EXPECT_THAT(story, HasSubstr("the allocation failed"));
}

TEST(RecoveryTest, WhenAChipIsBeyondRepairUnpinnedModelsMoveAndPinnedOnesFailWithTheCause) {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  ASSERT_OK(runtime->Load({.name = "free", .path = TinyPath()}));
  ASSERT_OK(runtime->Load({.name = "pinned", .path = TinyPath(), .chips = {"sim0-0"}}));
  for (int i = 0; i < 12; ++i) ASSERT_OK(runtime->InjectFault("sim0-0", "reset-failure"));
  ASSERT_OK(runtime->InjectFault("sim0-0", "hang", 9));
  const auto moved = runtime->Generate("free", SeededRequest(7, 200));
  EXPECT_THAT(Collect(runtime->Generate("pinned", SeededRequest(7, 200))),
              FailsWith("made no progress"));
  EXPECT_EQ(Must(Collect(moved)), Undisturbed(TinyPath(), 7, 200));
  EXPECT_THAT(runtime->Models()[0].chips, ElementsAre("sim0-1"));
  EXPECT_EQ(runtime->Models()[1].state, ModelState::kFailed);
  EXPECT_THAT(runtime->Health()[0].action, HasSubstr("berth reset sim0-0"));

  EXPECT_THAT(runtime->Reset("sim0-0"), FailsWith("failed its check"));
  ASSERT_OK(runtime->Reset("sim0-0"));
  ExpectExactAnswer(*runtime, "pinned");
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, runtime->Models()[1].memory_bytes);
}

TEST(RecoveryTest, TheBudgetEndsAStormOfResets) {
  RuntimeOptions options = TestOptions();
  options.reset_budget = 2;
  const auto runtime = TwoModels(options);
  for (size_t i = 1; i <= 2; ++i) {
    ASSERT_OK(runtime->InjectFault("sim0-0", "device-lost"));
    AwaitUntil(*runtime, [&] { return CountEvents(*runtime, "chip_recovered") == i; });
  }
  ASSERT_OK(runtime->InjectFault("sim0-0", "device-lost"));
  AwaitState(*runtime, 0, ChipState::kFailed);
  EXPECT_THAT(runtime->Health()[0].reason, HasSubstr("budget of 2"));
  EXPECT_EQ(runtime->Health()[0].resets, 2U);
  ExpectExactAnswer(*runtime, "b");
}

TEST(RecoveryTest, AProbeFindsSilentCorruptionOnAnIdleChip) {
  RuntimeOptions options = TestOptions();
  options.probe_interval = options.health_interval = std::chrono::milliseconds(20);
  const auto runtime = TwoModels(options);
  ASSERT_OK(runtime->InjectFault("sim0-0", "silent-corruption"));
  AwaitUntil(*runtime, [&] { return CountEvents(*runtime, "chip_recovered") == 1; });
  ExpectExactAnswer(*runtime, "a");
}

TEST(RecoveryTest, ARequestThatKeepsGivingNansFailsAloneAndCondemnsNoChip) {
  const auto runtime = TwoModels(TestOptions());
  // Each of its jobs is corrupt, and each golden of two jobs between them is clean.
  for (uint32_t i = 0; i < 5; ++i) ASSERT_OK(runtime->InjectFault("sim0-0", "corrupt-once", 3 * i));
  EXPECT_THAT(Collect(runtime->Generate("a", SeededRequest(7))),
              FailsWith("may itself be the cause"));
  ExpectExactAnswer(*runtime, "a");
  EXPECT_EQ(runtime->Health()[0].resets, 0U);
}

TEST(RecoveryTest, AResetThatHangsEndsAtItsDeadline) {
  static std::promise<void> release;
  static const std::shared_future<void> kReleased = release.get_future();
  static berth_driver_api api = *Must(LoadPlugin(Must(FindPlugin({.plugin = "sim"}))));
  api.reset = [](berth_driver*, uint32_t, uint32_t, berth_error*) -> berth_status {
    kReleased.wait();
    return BERTH_INTERNAL;
  };
  RuntimeOptions options = TestOptions();
  options.reset_timeout = std::chrono::milliseconds(10);
  std::vector<std::unique_ptr<Driver>> drivers;
  drivers.push_back(Must(Driver::Open(api, {}, 1)));
  const auto runtime = Must(Runtime::Create(options, std::move(drivers)));
  EXPECT_THAT(runtime->Reset("sim0-1"), FailsWith("sim0-1 failed its check"));
  EXPECT_EQ(runtime->Health()[1].state, ChipState::kFailed);
  release.set_value();
}

}  // namespace
}  // namespace berth
