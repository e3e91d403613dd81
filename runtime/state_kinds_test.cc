// Whatever a model keeps of its sequences, nothing that happens to a request changes its answer.

#include <random>

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "runtime/testing.h"

namespace berth {
namespace {

Tokens RandomTokens(uint32_t seed, size_t count) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % kTinyVocabularySize);
  return tokens;
}

// A sampled token hides small errors, so the logits are compared too.
struct Reply {
  bool operator==(const Reply& other) const {
    return tokens == other.tokens && logits == other.logits;
  }
  friend void PrintTo(const Reply& reply, std::ostream* out) {
    *out << testing::PrintToString(reply.tokens);
  }

  Tokens tokens;
  std::vector<float> logits;
  size_t reused = 0;
};

Reply Read(Answer& answer) {
  Reply reply;
  for (AnswerPart part; !part.is_last;) {
    part = answer.Next();
    EXPECT_OK(part.status);
    if (part.token) reply.tokens.push_back(*part.token);
    reply.logits.insert(reply.logits.end(), part.logits.begin(), part.logits.end());
    reply.reused = part.reused_prompt_tokens;
  }
  return reply;
}

class StateKindTest : public testing::TestWithParam<std::string_view> {
 protected:
  StateKindTest() {
    CHECK_OK(solo_->Load({.name = "a", .path = TinyPathWith(GetParam())}));
    CHECK_OK(runtime_->Load({.name = "a", .path = TinyPathWith(GetParam()), .chips = {"sim0-0"}}));
  }

  static std::shared_ptr<Answer> Ask(Runtime& runtime, const Tokens& prompt, uint32_t new_tokens,
                                     const std::string& owner = "") {
    return Must(runtime.Generate("a", {.prompt = prompt,
                                       .max_tokens = new_tokens,
                                       .temperature = 1,
                                       .seed = 1,
                                       .wants_logits = true,
                                       .owner = owner}));
  }

  // Each has an owner of its own, and so reuses nothing.
  Reply Alone(const Tokens& prompt, uint32_t new_tokens) {
    return Read(*Ask(*solo_, prompt, new_tokens, absl::StrCat(++owners_)));
  }

  ModelReport Report() const { return Must(runtime_->Model("a")); }

  const std::unique_ptr<Runtime> solo_ = Must(Runtime::Create(TestOptions()));
  const std::unique_ptr<Runtime> runtime_ = Must(Runtime::Create(TestOptions("sim:reset_ms=0")));
  int owners_ = 0;
};
INSTANTIATE_TEST_SUITE_P(Each, StateKindTest, testing::ValuesIn(kStateKinds),
                         [](const auto& info) { return std::string(info.param); });

// The prompt takes several chunks, and the answer goes on into a new page.
TEST_P(StateKindTest, AFaultAtAnyJobChangesNothingAndLeavesSoundPrefixes) {
  const Tokens prompt = RandomTokens(1, 252);
  const Reply expected = Alone(prompt, 7);
  const uint64_t before = runtime_->Health()[0].jobs_completed;
  Read(*Ask(*runtime_, prompt, 7));
  const uint64_t jobs = runtime_->Health()[0].jobs_completed - before;
  ASSERT_GE(jobs, 7U);
  for (const char* fault : {"corrupt-once", "submit-error", "ccu-exception", "device-lost"}) {
    const uint64_t failed = Report().counters.failed_jobs;
    for (uint32_t job = 0; job < jobs; ++job) {
      const std::string owner = absl::StrCat(fault, " at job ", job);
      ASSERT_OK(runtime_->InjectFault("sim0-0", fault, job));
      EXPECT_EQ(Read(*Ask(*runtime_, prompt, 7, owner)), expected) << owner;
      EXPECT_EQ(Read(*Ask(*runtime_, prompt, 7, owner)), expected) << owner;
      AwaitState(*runtime_, 0, ChipState::kHealthy);
    }
    // The first job may have no output to corrupt, and a chip may be lost before it.
    EXPECT_GE(Report().counters.failed_jobs - failed, jobs - 1) << fault;
  }
}

TEST_P(StateKindTest, SequencesThatArePreemptedOrWaitTheirTurnGoOnExactly) {
  ASSERT_OK(runtime_->Load(
      {.name = "a", .path = TinyPathWith(GetParam()), .kv_tokens = 512, .replace = true}));
  std::vector<std::shared_ptr<Answer>> answers;
  answers.reserve(7);
  for (uint32_t i = 0; i < 7; ++i)
    answers.push_back(Ask(*runtime_, RandomTokens(i, 5 + 9 * i), 250));
  for (uint32_t i = 0; i < 7; ++i)
    EXPECT_EQ(Read(*answers[i]), Alone(RandomTokens(i, 5 + 9 * i), 250)) << i;
  EXPECT_GT(Report().load.preemptions, 0U);
}

TEST_P(StateKindTest, TheSamePromptAndTheNextTurnReuseAllWholePages) {
  Tokens prompt = RandomTokens(1, 140);
  const Reply first = Read(*Ask(*runtime_, prompt, 130));
  const Reply again = Read(*Ask(*runtime_, prompt, 130));
  EXPECT_EQ(again, first);
  EXPECT_EQ(again.reused, 128U);

  prompt.insert(prompt.end(), first.tokens.begin(), first.tokens.end());
  const Reply next = Read(*Ask(*runtime_, prompt, 9));
  EXPECT_EQ(next, Alone(prompt, 9));
  EXPECT_EQ(next.reused, 256U);
}

// The second prompt shows where they part, which leaves a checkpoint there for the third.
TEST_P(StateKindTest, PromptsWithOneBeginningShareIt) {
  Reply reply;
  for (uint32_t seed = 2; seed < 5; ++seed) {
    Tokens prompt = RandomTokens(1, 150);
    std::ranges::copy(RandomTokens(seed, 140), std::back_inserter(prompt));
    reply = Read(*Ask(*runtime_, prompt, 4));
    EXPECT_EQ(reply, Alone(prompt, 4));
  }
  EXPECT_EQ(reply.reused, 128U);
}

TEST_P(StateKindTest, RandomTrafficOfRelatedPromptsWithFaultsIsExactAndGivesAllBack) {
  std::mt19937 random(1);
  for (int round = 0; round < 6; ++round) {
    std::vector<std::tuple<Tokens, uint32_t, std::shared_ptr<Answer>>> asked;
    ASSERT_OK(runtime_->InjectFault("sim0-0", round % 3 == 2 ? "device-lost" : "corrupt-once",
                                    random() % 30));
    for (int i = 0; i < 8; ++i) {
      Tokens prompt = RandomTokens(random() % 2, 1 + (random() % 270));
      prompt[random() % prompt.size()] = 0;
      const uint32_t count = 8 + (random() % 40);
      asked.emplace_back(prompt, count, Ask(*runtime_, prompt, count));
    }
    for (const auto& [prompt, count, answer] : asked)
      EXPECT_EQ(Read(*answer), Alone(prompt, count));
    AwaitState(*runtime_, 0, ChipState::kHealthy);
    // Whether the others share a page depends on when the fault strikes.
    const Tokens again = RandomTokens(0, 140);
    for (int i = 0; i < 2; ++i) EXPECT_EQ(Read(*Ask(*runtime_, again, 2)), Alone(again, 2));
  }
  EXPECT_GT(Report().load.reused_tokens, 0U);
  AwaitUntil(*runtime_, [&] { return Report().kv_tokens_used == 0; });
}

}  // namespace
}  // namespace berth
