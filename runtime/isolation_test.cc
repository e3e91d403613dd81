// A fault stays in its reset domain. Each test leaves one board stuck for longer than any test may
// run, so that whatever waits for it fails by never ending, and no time is measured.

#include <future>

#include "base/testing.h"
#include "driver_shim/test_workers.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// "a" is pinned to sim0-0, and nothing times out.
std::unique_ptr<Runtime> Patient(const std::string& driver,
                                 const std::function<void(RuntimeOptions&)>& adjust = nullptr) {
  RuntimeOptions options = TestOptions(driver);
  options.watchdog = options.reset_timeout = options.drain_timeout = options.replace_timeout = 1h;
  if (adjust) adjust(options);
  auto runtime = Must(Runtime::Create(options));
  CHECK_OK(runtime->Load({.name = "a", .path = TinyPath(), .chips = {"sim0-0"}}));
  return runtime;
}

Wait Briefly() { return {.deadline = std::chrono::steady_clock::now() + 30ms}; }

void ExpectBoard0ToRecover(Runtime& runtime) {
  const uint64_t resets = runtime.Health()[0].resets;
  ASSERT_OK(runtime.InjectFault("sim0-0", "device-lost", 9));
  ExpectExactAnswer(runtime, "a");
  AwaitState(runtime, 0, ChipState::kHealthy);
  EXPECT_EQ(runtime.Health()[0].resets, resets + 1);
}

// Returns once the model's chip holds a job that will never end.
std::shared_ptr<Answer> HangARequest(Runtime& runtime, const std::string& model, size_t chip) {
  CHECK_OK(runtime.InjectFault(runtime.Health()[chip].id, "hang"));
  std::shared_ptr<Answer> answer = Must(runtime.Generate(model, SeededRequest(7)));
  AwaitUntil(runtime, [&] { return runtime.Health()[chip].jobs_in_flight > 0; });
  return answer;
}

class IsolationTest : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Each, IsolationTest,
                         testing::Values("sim:boards=2", "sim:boards=2,isolate=true"));

TEST_P(IsolationTest, ALoadThatHangsOnOneBoardDelaysNoRecoveryOnAnother) {
  const auto runtime = Patient(GetParam());
  ASSERT_OK(runtime->InjectFault("sim1-0", "hang"));
  EXPECT_THAT(runtime->Load({.name = "b", .path = TinyPath(), .chips = {"sim1-0"}}, Briefly()),
              FailsWith("It goes on"));
  AwaitState(*runtime, "b", ModelState::kWarming);
  ExpectBoard0ToRecover(*runtime);
  EXPECT_EQ(Must(runtime->Model("b")).state, ModelState::kWarming);

  // A reset pre-empts the load, which then goes on although its caller has left.
  ASSERT_OK(runtime->Reset("sim1-0"));
  AwaitState(*runtime, "b", ModelState::kReady);
  ExpectExactAnswer(*runtime, "b");
}

TEST_P(IsolationTest, AResetPreemptsASlowLoadOnItsOwnChip) {
  const auto runtime = Patient(GetParam());
  ASSERT_OK(runtime->InjectFault("sim0-0", "slow-load"));
  auto load = std::async(std::launch::async, [&] {
    return runtime->Load({.name = "b", .path = TinyPath(), .chips = {"sim0-0"}});
  });
  AwaitState(*runtime, "b", ModelState::kConfiguring);
  ExpectBoard0ToRecover(*runtime);
  ASSERT_OK(load.get());
  ExpectExactAnswer(*runtime, "b");
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, 2 * TinyBytes());
}

TEST_P(IsolationTest, AResetThatNeverReturnsHoldsUpOnlyThePinnedModelsOfItsChip) {
  const auto runtime =
      Patient(GetParam(), [](RuntimeOptions& options) { options.move_after = 50ms; });
  ASSERT_OK(runtime->Load({.name = "free", .path = TinyPath()}));
  const std::string home = Must(runtime->Model("free")).chips.at(0);
  ASSERT_OK(runtime->Load({.name = "pinned", .path = TinyPath(), .chips = {home}}));
  ASSERT_OK(runtime->InjectFault(home, "reset-hang"));
  ASSERT_OK(runtime->InjectFault(home, "device-lost", 9));
  ExpectExactAnswer(*runtime, "free");
  EXPECT_NE(Must(runtime->Model("free")).chips.at(0), home);
  ExpectBoard0ToRecover(*runtime);
  EXPECT_EQ(Must(runtime->Model("pinned")).state, ModelState::kRecovering);
  EXPECT_OK(runtime->Unload("pinned"));
}

TEST(IsolationTest, AFrozenWorkerHoldsUpNoReportNoCallAndNoOtherBoard) {
  const auto runtime = Patient("sim:boards=2,isolate=true");
  const pid_t worker = WorkerIds().at(1);
  Freeze(worker);
  EXPECT_EQ(runtime->Health().size(), 4U);
  EXPECT_OK(runtime->Cordon("sim1-1"));
  ExpectBoard0ToRecover(*runtime);
  // The frozen board is the emptiest.
  ASSERT_OK(runtime->Load({.name = "b", .path = TinyPath()}));
  EXPECT_THAT(Must(runtime->Model("b")).chips, ElementsAre("sim0-1"));
  AwaitUntil(*runtime, [&] { return !runtime->Health()[2].reason.empty(); });
  EXPECT_THAT(runtime->Health()[2].reason, HasSubstr("its driver has not answered"));

  kill(worker, SIGCONT);
  ASSERT_OK(runtime->Load({.name = "c", .path = TinyPath(), .chips = {"sim1-0"}}));
  EXPECT_EQ(runtime->Health()[2].resets, 0U);
}

TEST(IsolationTest, AServerThatWasStoppedBlamesNoChip) {
  RuntimeOptions options = TestOptions("sim:isolate=true");
  options.health_interval = 10ms;
  const auto runtime = Must(Runtime::Create(options));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath()}));
  const auto answer = runtime->Generate("a", SeededRequest(7, 200));
  PauseThisProcess(3 * options.watchdog);
  EXPECT_EQ(Must(Collect(answer)), Undisturbed(TinyPath(), 7, 200));
  EXPECT_EQ(CountEvents(*runtime, "chip_quarantined"), 0U);
}

TEST(IsolationTest, ThePublishedDomainIsAllThatAWorkersRestartReaches) {
  for (const ChipReport& chip : Patient("sim:isolate=true,reset=chip")->Health())
    EXPECT_EQ(chip.reset_domain, "sim0");
  EXPECT_EQ(Patient("sim:reset=chip")->Health()[1].reset_domain, "sim0-1");
}

TEST(DrainTest, AllOfAChipsModelsStopTakingRequestsAtOnce) {
  const auto runtime = Patient("sim");
  std::vector<std::string> names = {"a", "b", "c", "d", "e"};
  for (size_t i = 1; i < names.size(); ++i)
    ASSERT_OK(runtime->Load({.name = names[i], .path = TinyPath(), .chips = {"sim0-0"}}));
  HangARequest(*runtime, "a", 0);
  for (const std::string& name : names) ASSERT_OK(runtime->Generate(name, SeededRequest(1)));
  EXPECT_THAT(runtime->Drain("sim0-0", Briefly()), FailsWith("The drain goes on"));
  for (const std::string& name : names)
    EXPECT_THAT(runtime->Generate(name, SeededRequest(1)), FailsWith("is DRAINING"));
}

TEST(DrainTest, RequestsThatOutlastTheTimeoutFailAndTheirModelIsSuspended) {
  RuntimeOptions options = TestOptions();
  options.drain_timeout = 0ms;
  const auto runtime = Must(Runtime::Create(options));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .chips = {"sim0-0"}}));
  const auto answer = HangARequest(*runtime, "a", 0);
  ASSERT_OK(runtime->Drain("sim0-0"));
  EXPECT_THAT(Collect(answer), FailsWith("drained"));
  EXPECT_EQ(Must(runtime->Model("a")).state, ModelState::kSuspended);
}

TEST(DrainTest, AnEmptyChipDoesNotWaitForAReplacementElsewhere) {
  const auto runtime = Patient("sim:boards=2");
  HangARequest(*runtime, "a", 0);
  const LoadRequest swap = {.name = "a", .path = TinyPath(2), .chips = {"sim0-1"}, .replace = true};
  EXPECT_THAT(runtime->Load(swap, Briefly()), FailsWith("It goes on"));
  EXPECT_OK(runtime->Drain("sim1"));
  EXPECT_THAT(runtime->Unload("a", {}, Briefly()), FailsWith("an earlier load or unload"));
}

TEST(DrainTest, AModelServesFromItsOldChipUntilTheNewOneIsWarm) {
  const auto runtime = Patient("sim");
  ASSERT_OK(runtime->Load({.name = "free", .path = TinyPath()}));
  ASSERT_THAT(Must(runtime->Model("free")).chips, ElementsAre("sim0-1"));
  ASSERT_OK(runtime->InjectFault("sim0-0", "hang"));
  EXPECT_THAT(runtime->Drain("sim0-1", Briefly()), FailsWith("The drain goes on"));
  AwaitUntil(*runtime, [&] { return runtime->Health()[0].jobs_in_flight > 0; });
  ExpectExactAnswer(*runtime, "free");
  EXPECT_THAT(Must(runtime->Model("free")).chips, ElementsAre("sim0-1"));

  ASSERT_OK(runtime->Reset("sim0-0"));
  ASSERT_OK(runtime->Drain("sim0-1"));
  EXPECT_THAT(Must(runtime->Model("free")).chips, ElementsAre("sim0-0"));
  ExpectExactAnswer(*runtime, "free");
}

TEST(WaitTest, ARequestThatASwapHoldsKeepsItsDeadlineAndItsCancellation) {
  const auto runtime = Patient(Cramped().drivers[0]);
  const auto first = HangARequest(*runtime, "a", 0);
  std::stop_source give_up;
  auto swap = std::async(std::launch::async, [&] {
    return runtime->Load({.name = "a", .path = TinyPath(2), .replace = true},
                         {.cancellation = give_up.get_token()});
  });
  AwaitState(*runtime, "a", ModelState::kDraining);
  GenerateRequest hurried = SeededRequest(7);
  hurried.urgency.deadline = Briefly().deadline;
  EXPECT_TRUE(absl::IsDeadlineExceeded(Collect(runtime->Generate("a", hurried)).status()));
  const auto cancelled = Must(runtime->Generate("a", SeededRequest(7)));
  cancelled->Cancel();
  EXPECT_TRUE(absl::IsCancelled(Collect(cancelled).status()));
  give_up.request_stop();
  EXPECT_TRUE(absl::IsCancelled(swap.get()));

  const auto held = Must(runtime->Generate("a", SeededRequest(7)));
  const auto wrong = runtime->Generate("a", {.prompt = Tokens{-1}});
  ASSERT_OK(runtime->Reset("sim0-0"));
  EXPECT_EQ(Must(Collect(first)), Undisturbed(TinyPath(1), 7));
  EXPECT_EQ(Must(Collect(held)), Undisturbed(TinyPath(2), 7));
  EXPECT_EQ(held->prompt_tokens(), first->prompt_tokens());
  EXPECT_THAT(Collect(wrong), FailsWith("token -1 is outside"));
}

}  // namespace
}  // namespace berth
