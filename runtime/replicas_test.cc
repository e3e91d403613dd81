// Several replicas under one name.

#include <thread>

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;

// Only the replicas can save a request here, since a reset or the watchdog would take an hour.
std::unique_ptr<Runtime> WithoutRecovery() {
  RuntimeOptions options = TestOptions("sim:reset_ms=3600000");
  options.watchdog = options.reset_timeout = std::chrono::hours(1);
  return Must(Runtime::Create(options));
}

std::vector<ReplicaReport> ReplicasOf(const Runtime& runtime) {
  return Must(runtime.Model("a")).replicas;
}

TEST(ReplicasTest, TheyTakeSeparateResetDomainsWhereTheyCanAndNeverOneChip) {
  const auto runtime = Must(Runtime::Create(TestOptions("sim:boards=2,reset=board")));
  const LoadRequest request = {.name = "a", .path = TinyPath(), .replicas = 2};
  const LoadForecast forecast = Must(runtime->Forecast(request));
  ASSERT_OK(runtime->Load(request));
  const ModelReport model = Must(runtime->Model("a"));
  EXPECT_THAT(model.chips, ElementsAre("sim0-0", "sim1-0"));
  EXPECT_EQ(forecast.chips, model.chips);
  EXPECT_EQ(forecast.memory_bytes, model.memory_bytes);

  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .replace = true, .replicas = 4}));
  EXPECT_THAT(runtime->Health(), Each(Field(&ChipReport::models, ElementsAre("a"))));
  EXPECT_THAT(runtime->Load({.name = "a", .path = TinyPath(), .replace = true, .replicas = 5}),
              FailsWith("replica 5 of 5"));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .replace = true, .replicas = 1}));
  EXPECT_EQ(Must(runtime->Model("a")).memory_bytes, model.memory_bytes / 2);
}

TEST(ReplicasTest, RequestsGoOnExactlyWithoutWaitingForTheWatchdogOrTheReset) {
  for (const char* fault : {"hang", "device-lost", "ccu-exception"}) {
    for (const bool holds : {false, true}) {
      const auto runtime = WithoutRecovery();
      ASSERT_OK(
          runtime->Load({.name = "a", .path = TinyPath(), .holds_answers = holds, .replicas = 2}));
      // With held answers, a hang could strike a probe, which only the watchdog ends.
      if (holds && std::string_view(fault) == "hang") continue;
      ASSERT_OK(runtime->InjectFault("sim0-0", fault, 9));
      std::vector<absl::StatusOr<std::shared_ptr<Answer>>> answers;
      answers.reserve(4);
      for (uint32_t seed = 0; seed < 4; ++seed)
        answers.push_back(runtime->Generate("a", SeededRequest(seed, 60)));
      for (uint32_t seed = 0; seed < 4; ++seed)
        EXPECT_EQ(Must(Collect(answers[seed])), Undisturbed(TinyPath(), seed, 60)) << fault;
      AwaitUntil(*runtime, [&] { return CountEvents(*runtime, "requests_moved") > 0; });
      EXPECT_EQ(Must(runtime->Model("a")).state, ModelState::kReady);
      ExpectExactAnswer(*runtime, "a");
    }
  }
}

TEST(ReplicasTest, ADrainedReplicaPassesItsRequestsOnAndKeepsNewOnesOnceItIsBack) {
  // The chips are slow, so that the answers have not ended when the drain comes.
  const auto runtime = Must(Runtime::Create(TestOptions("sim:pace=200")));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .replicas = 2}));
  const auto moves = [&] {
    return std::ranges::count_if(runtime->EventsAfter(0), [](const Event& event) {
      return event.message.find("is on a drained chip") != std::string::npos;
    });
  };
  for (const bool drains : {true, false}) {
    const auto first = runtime->Generate("a", SeededRequest(1, 200));
    const auto second = runtime->Generate("a", SeededRequest(2, 200));
    if (drains) ASSERT_OK(runtime->Drain("sim0-0"));
    EXPECT_EQ(Must(Collect(first)), Undisturbed(TinyPath(), 1, 200));
    EXPECT_EQ(Must(Collect(second)), Undisturbed(TinyPath(), 2, 200));
    EXPECT_EQ(moves(), 1);
    EXPECT_GE(ReplicasOf(*runtime)[0].requests, drains ? 1U : 2U);
    ASSERT_OK(runtime->Uncordon("sim0-0"));
  }
}

TEST(ReplicasTest, EveryKindOfStateMovesToTheOtherReplica) {
  for (const std::string_view kind : kStateKinds) {
    const auto runtime = WithoutRecovery();
    ASSERT_OK(runtime->Load({.name = "a", .path = TinyPathWith(kind), .replicas = 2}));
    ASSERT_OK(runtime->InjectFault("sim0-0", "device-lost", 80));
    EXPECT_EQ(Must(Collect(runtime->Generate("a", SeededRequest(1, 150)))),
              Undisturbed(TinyPathWith(kind), 1, 150))
        << kind;
  }
}

TEST(ReplicasTest, APromptGoesToTheReplicaThatHasItsPrefix) {
  const auto runtime = WithoutRecovery();
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .replicas = 2}));
  // The first replica is busy for good, so the prompt first goes to the second.
  ASSERT_OK(runtime->InjectFault("sim0-0", "hang", 0));
  const GenerateRequest request = {.prompt = Tokens(200, 3), .max_tokens = 2};
  for (int i = 0; i < 3; ++i) ASSERT_OK(Collect(runtime->Generate("a", request)));
  EXPECT_EQ(Must(runtime->Model("a")).load.reused_tokens, 2 * 192U);

  const auto healthy = WithoutRecovery();
  ASSERT_OK(healthy->Load({.name = "a", .path = TinyPath(), .replicas = 2}));
  std::vector<absl::StatusOr<std::shared_ptr<Answer>>> answers;
  answers.reserve(40);
  for (int i = 0; i < 40; ++i)
    answers.push_back(healthy->Generate("a", {.prompt = Tokens(200, 3), .max_tokens = 100}));
  EXPECT_THAT(ReplicasOf(*healthy), Each(Field(&ReplicaReport::requests, testing::Gt(5U))));
}

TEST(ReplicasTest, ASwapOnFullChipsRollsOneAtATimeAndSurvivesARestart) {
  RuntimeOptions options = TestOptions(absl::StrCat("sim:chips=3,memory=", TinyBytes() * 10 / 6));
  options.state_folder = NewTestFolder();
  auto runtime = Must(Runtime::Create(options));
  ASSERT_OK(runtime->Load(
      {.name = "a", .path = TinyPath(2), .chips = {"sim0-2", "sim0-0", "sim0-1"}, .replicas = 3}));
  const std::filesystem::path next = TinyPath();
  {
    const std::jthread watcher([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        EXPECT_GE(
            std::ranges::count(ReplicasOf(*runtime), ModelState::kReady, &ReplicaReport::state), 2);
        EXPECT_OK(Collect(runtime->Generate("a", SeededRequest(1))));
      }
    });
    ASSERT_OK(runtime->Load({.name = "a", .path = next, .replace = true}));
  }
  const std::string digest = Must(runtime->Model("a")).digest;
  runtime.reset();
  runtime = Must(Runtime::Create(options));
  EXPECT_THAT(ReplicasOf(*runtime), Each(Field(&ReplicaReport::digest, digest)));
  EXPECT_THAT(Must(runtime->Model("a")).chips, ElementsAre("sim0-2", "sim0-0", "sim0-1"));
  ExpectExactAnswer(*runtime, "a");
  ASSERT_OK(runtime->Unload("a"));
  EXPECT_THAT(runtime->Health(), Each(Field(&ChipReport::memory_used_bytes, 0U)));
}

}  // namespace
}  // namespace berth
