// A chip that gives wrong numbers, all of them finite.

#include <algorithm>

#include "base/testing.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CorruptionTest : public testing::Test {
 protected:
  void Start(bool holds_answers, const RuntimeOptions& options = TestOptions()) {
    runtime_ = Must(Runtime::Create(options));
    ASSERT_OK(runtime_->Load(
        {.name = "tiny", .path = TinyPath(), .chips = {"sim0-0"}, .holds_answers = holds_answers}));
  }

  std::vector<std::string> SuspectIds() const {
    std::vector<std::string> ids;
    for (const RequestHistory& request : runtime_->Requests()) {
      if (request.is_suspect) ids.push_back(request.id);
    }
    return ids;
  }

  std::unique_ptr<Runtime> runtime_;
};

TEST_F(CorruptionTest, HeldAnswersAreExactWheneverTheChipTurnsBad) {
  Start(/*holds_answers=*/true);
  constexpr uint32_t kStreams = 3;
  std::vector<Tokens> expected;
  for (uint32_t seed = 0; seed < kStreams; ++seed)
    expected.push_back(Undisturbed(TinyPath(), seed, 8 + 20 * seed));
  for (uint32_t round = 0; round < 12; ++round) {
    ASSERT_OK(runtime_->InjectFault("sim0-0", "silent-corruption", /*after_jobs=*/4 * round));
    std::vector<absl::StatusOr<std::shared_ptr<Answer>>> answers;
    for (uint32_t seed = 0; seed < kStreams; ++seed)
      answers.push_back(runtime_->Generate("tiny", SeededRequest(seed, 8 + 20 * seed)));
    for (uint32_t seed = 0; seed < kStreams; ++seed)
      ASSERT_EQ(Must(Collect(answers[seed])), expected[seed]) << "round " << round;
    ASSERT_EQ(CountEvents(*runtime_, "probe_failed"), round + 1);
  }
  EXPECT_THAT(SuspectIds(), ElementsAre());
}

TEST_F(CorruptionTest, AReplacementGoesOnHoldingUnlessItIsToldNotTo) {
  Start(/*holds_answers=*/true);
  ASSERT_OK(runtime_->Load({.name = "tiny", .path = TinyPath(), .replace = true}));
  EXPECT_TRUE(runtime_->Models()[0].holds_answers);
  ASSERT_OK(runtime_->Load(
      {.name = "tiny", .path = TinyPath(), .replace = true, .holds_answers = false}));
  EXPECT_FALSE(runtime_->Models()[0].holds_answers);
}

TEST_F(CorruptionTest, AFailedProbeNamesWhatAllModelsOnTheChipAnsweredAndDropsTheirPrefixes) {
  Start(/*holds_answers=*/false);
  ASSERT_OK(runtime_->Load({.name = "far", .path = TinyPath(), .chips = {"sim0-1"}}));
  const GenerateRequest request = {.prompt = Tokens(200, 5), .max_tokens = 2};
  const Tokens right = Must(Collect(runtime_->Generate("tiny", request, {}, "early")));
  // Its golden, and then each of its probes, vouches for all that came before.
  ASSERT_OK(runtime_->Load(
      {.name = "wary", .path = TinyPath(), .chips = {"sim0-0"}, .holds_answers = true}));
  ASSERT_OK(runtime_->InjectFault("sim0-0", "silent-corruption"));
  EXPECT_NE(Must(Collect(runtime_->Generate("tiny", request, {}, "late"))), right);
  EXPECT_EQ(Must(Collect(runtime_->Generate("far", request, {}, "elsewhere"))), right);
  EXPECT_GT(Must(runtime_->Model("tiny")).kv_tokens_cached, 0U);

  EXPECT_EQ(Must(Collect(runtime_->Generate("wary", request, {}, "held"))), right);
  EXPECT_THAT(SuspectIds(), ElementsAre("late"));
  const std::vector<Event> events = runtime_->EventsAfter(0);
  const auto event = std::ranges::find(events, "answers_suspect", &Event::kind);
  ASSERT_NE(event, events.end());
  EXPECT_EQ(event->subject, "tiny");
  EXPECT_THAT(event->requests, ElementsAre("late"));
  EXPECT_THAT(event->message, HasSubstr("sim0-0"));
  const uint64_t reused = Must(runtime_->Model("tiny")).load.reused_tokens;
  EXPECT_EQ(Must(Collect(runtime_->Generate("tiny", request))), right);
  EXPECT_EQ(Must(runtime_->Model("tiny")).load.reused_tokens, reused);
}

TEST_F(CorruptionTest, WorkAloneBringsAProbe) {
  RuntimeOptions options = TestOptions();
  options.probe_interval = std::chrono::hours(1);
  options.probe_percent = 50;
  Start(/*holds_answers=*/false, options);
  ASSERT_OK(runtime_->InjectFault("sim0-0", "silent-corruption"));
  AwaitUntil(*runtime_, [&] {
    for (int i = 0; i < 10; ++i) runtime_->InjectFault("sim0-0", "slow-completion").IgnoreError();
    Collect(runtime_->Generate("tiny", SeededRequest(1))).IgnoreError();
    return CountEvents(*runtime_, "answers_suspect") > 0;
  });
}

}  // namespace
}  // namespace berth
