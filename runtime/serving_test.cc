// Several requests at once. tests/faults has a crowd.

#include <numeric>

#include "base/testing.h"
#include "driver_shim/plugin.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using Answers = std::vector<absl::StatusOr<std::shared_ptr<Answer>>>;

// Enough to fill two batches, and so both slots.
constexpr uint32_t kCrowd = 10;

std::unique_ptr<Runtime> WithModel(std::unique_ptr<Runtime> runtime) {
  CHECK_OK(
      runtime->Load({.name = "a", .path = TinyPath(), .chips = {"sim0-0"}, .kv_tokens = 4096}));
  return runtime;
}

std::unique_ptr<Runtime> WithModel(const RuntimeOptions& options) {
  return WithModel(Must(Runtime::Create(options)));
}

// Keeps the chip's next job for a while, so that requests pile up behind it.
void HoldChip(Runtime& runtime) { CHECK_OK(runtime.InjectFault("sim0-0", "slow-completion")); }

void ExpectExactCrowd(Runtime& runtime) {
  static const std::vector<Tokens> kExpected = [] {
    std::vector<Tokens> expected;
    for (uint32_t i = 0; i < kCrowd; ++i) expected.push_back(Undisturbed(TinyPath(), i, 60));
    return expected;
  }();
  HoldChip(runtime);
  Answers answers;
  for (uint32_t i = 0; i < kCrowd; ++i)
    answers.push_back(runtime.Generate("a", SeededRequest(i, 60)));
  for (uint32_t i = 0; i < kCrowd; ++i)
    EXPECT_EQ(Collect(answers[i]), absl::StatusOr<Tokens>(kExpected[i]));
}

bool UsedPong(const Runtime& runtime) {
  return std::ranges::any_of(runtime.RecentJobs(),
                             [](const TimelineEntry& job) { return job.record.slot == 1; });
}

TEST(ServingTest, TheJobsInFlightAreWhatTheDriverAndTheOptionsAllow) {
  const auto both = WithModel(TestOptions());
  ExpectExactCrowd(*both);
  EXPECT_TRUE(UsedPong(*both));

  RuntimeOptions options = TestOptions();
  options.jobs_in_flight = 1;
  const auto by_option = WithModel(options);

  static const berth_driver_api& kSimulator =
      *Must(LoadPlugin(Must(FindPlugin({.plugin = "sim"}))));
  static berth_driver_api api = kSimulator;
  api.get_chip_info = [](berth_driver* driver, uint32_t chip, berth_chip_info* info,
                         berth_error* error) {
    const berth_status status = kSimulator.get_chip_info(driver, chip, info, error);
    info->max_jobs_in_flight = 1;
    return status;
  };
  std::vector<std::unique_ptr<Driver>> drivers;
  drivers.push_back(Must(Driver::Open(api, {}, 1)));
  const auto by_driver = WithModel(Must(Runtime::Create(TestOptions(), std::move(drivers))));

  for (Runtime* runtime : {by_option.get(), by_driver.get()}) {
    ExpectExactCrowd(*runtime);
    EXPECT_FALSE(UsedPong(*runtime));
    EXPECT_EQ(runtime->Health()[0].memory_used_bytes, runtime->Models()[0].memory_bytes);
  }
}

class AnomalyTest : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Each, AnomalyTest,
                         testing::Values("duplicate-completion", "corrupt-once", "submit-error",
                                         "ccu-exception", "hang", "late-completion"));

TEST_P(AnomalyTest, ItDropsToOneJobAndLosesNoToken) {
  // Paced, so that one job is surely still in flight when the next is submitted.
  const auto runtime = WithModel(TestOptions("sim:pace=30"));
  ASSERT_OK(runtime->InjectFault("sim0-0", GetParam(), 60));
  ExpectExactCrowd(*runtime);
  EXPECT_EQ(CountEvents(*runtime, "overlap_stopped"), 1U);
  EXPECT_EQ(runtime->Models()[0].load.job_slots, 1U);
  EXPECT_EQ(runtime->RecentJobs().rbegin()[40].record.overlap, Duration());
}

TEST(ServingTest, TwoJobsFlyAgainAfterACalmPeriod) {
  RuntimeOptions options = TestOptions();
  options.calm_period = {};
  const auto runtime = WithModel(options);
  ASSERT_OK(runtime->InjectFault("sim0-0", "duplicate-completion", 20));
  ExpectExactCrowd(*runtime);
  EXPECT_EQ(CountEvents(*runtime, "overlap_resumed"), 1U);
  EXPECT_EQ(runtime->Models()[0].load.job_slots, 2U);
}

TEST(ServingTest, QueuesAreBoundedInLengthAndInTime) {
  RuntimeOptions options = TestOptions();
  options.max_requests = 3;
  options.watchdog = std::chrono::minutes(1);
  options.queue_timeout = std::chrono::milliseconds(500);
  const auto runtime = Must(Runtime::Create(options));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .kv_tokens = 64}));
  ASSERT_OK(runtime->InjectFault("sim0-0", "hang"));
  GenerateRequest request = {.prompt = Tokens{1, 2}};
  ASSERT_OK(runtime->Generate("a", request));
  const auto waiting = runtime->Generate("a", request);
  request.urgency = {Priority::kLow, std::chrono::steady_clock::now() + options.queue_timeout / 2};
  AwaitUntil(*runtime, [&] { return runtime->Health()[0].jobs_in_flight == 1; });
  const auto hurried = runtime->Generate("a", request);
  EXPECT_TRUE(absl::IsResourceExhausted(runtime->Generate("a", request).status()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(Collect(hurried).status()));
  EXPECT_THAT(Collect(waiting), FailsWith("within the queue timeout"));
}

TEST(ServingTest, AReaderThatNeverReadsHoldsNothingUp) {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath()}));
  const auto unread = runtime->Generate("a", SeededRequest(1, 200));
  EXPECT_EQ(Must(Collect(runtime->Generate("a", SeededRequest(2, 200)))),
            Undisturbed(TinyPath(), 2, 200));
  AwaitUntil(*runtime, [&] { return runtime->Models()[0].load.requests() == 0; });
  EXPECT_EQ(runtime->Models()[0].kv_tokens_used, 0U);
  EXPECT_EQ(Must(Collect(unread)), Undisturbed(TinyPath(), 1, 200));
}

TEST(ServingTest, ReusedPagesGiveTheSameLogitsAndEndWithTheirGeneration) {
  const auto runtime = WithModel(TestOptions());
  Tokens prompt(200);
  std::iota(prompt.begin(), prompt.end(), 0);
  for (int32_t& token : prompt) token %= 100;
  const auto ask = [&] {
    return Must(runtime->Generate("a", {.prompt = prompt, .max_tokens = 1, .wants_logits = true}))
        ->Next();
  };
  const AnswerPart first = ask();
  const AnswerPart second = ask();
  EXPECT_EQ(second.reused_prompt_tokens, 192U);
  EXPECT_EQ(second.logits, first.logits);
  ASSERT_OK(runtime->Reset("sim0-0"));
  const AnswerPart after_reset = ask();
  EXPECT_EQ(after_reset.reused_prompt_tokens, 0U);
  EXPECT_EQ(after_reset.logits, first.logits);
}

TEST(ServingTest, APacedJobLongerThanTheWatchdogIsNoHangAndLinksAreCounted) {
  RuntimeOptions options = TestOptions("sim:pace=6000");
  options.watchdog = std::chrono::milliseconds(150);
  const auto runtime = Must(Runtime::Create(options));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(1, 2)}));
  const uint64_t sent = runtime->Health()[1].link_bytes;
  ASSERT_OK(Collect(runtime->Generate("a", {.prompt = Tokens{1}, .max_tokens = 1})));
  AwaitUntil(*runtime, [&] { return !runtime->RecentJobs().empty(); });
  const JobRecord job = runtime->RecentJobs()[0].record;
  EXPECT_GT(job.completed - job.submitted, options.watchdog);
  EXPECT_EQ(runtime->Health()[0].resets, 0U);
  // One row of 48 floats, twice in each of two layers.
  EXPECT_EQ(runtime->Health()[1].link_bytes - sent, 4 * 48 * sizeof(float));
}

}  // namespace
}  // namespace berth
