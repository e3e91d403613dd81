// The executor's policy, against a stand-in for the device that keeps real KV pages.

#include <map>
#include <random>

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "executor/decoder_scheduler.h"
#include "executor/watchdog.h"

namespace berth {
namespace {

using Tokens = std::vector<int32_t>;

// Depends on every token so far and on their order, as a model's next token does.
int32_t NextToken(const Tokens& tokens) {
  uint32_t hash = 1;
  for (const int32_t token : tokens) hash = hash * 31 + token;
  return static_cast<int32_t>(hash % kTinyVocabularySize);
}

// Stores each token where the page table says, and answers from what it reads back.
class PagedDevice {
 public:
  explicit PagedDevice(const manifest::Manifest& manifest) : manifest_(manifest) {}

  std::vector<std::byte> Run(const Scheduler& scheduler, int index) {
    const manifest::Program& program = manifest_.programs(index);
    const DecoderShape shape = Must(DecoderProgram::Find(manifest_, index)).shape();
    std::vector<std::byte> input(program.input_bytes());
    scheduler.WriteInput(input);
    const auto port = [&](int which) {
      return ViewAs<int32_t>(Bytes(input).subspan(program.inputs(which).offset()));
    };
    const auto slot = [&](size_t lane, int32_t position) -> int32_t& {
      const int32_t page =
          port(kPages)[lane * program.inputs(kPages).tensor().dimensions(1) + position / 64];
      EXPECT_GT(page, 0);
      return kv_[{page, position % 64}];
    };
    for (int32_t row = 0; row < port(kRowCount)[0]; ++row)
      slot(row / shape.tokens, port(kPositions)[row]) = port(kTokens)[row];
    std::vector<std::byte> output(program.output_bytes());
    for (int32_t lane = 0; lane < port(kPickCount)[0]; ++lane) {
      Tokens seen;
      for (int32_t i = 0; i <= port(kPositions)[port(kPicks)[lane]]; ++i)
        seen.push_back(slot(lane, i));
      MutableViewAs<float>(output)[lane * kTinyVocabularySize + NextToken(seen)] = 1;
    }
    return output;
  }

  void LoseMemory() { kv_.clear(); }

 private:
  const manifest::Manifest& manifest_;
  std::map<std::pair<int32_t, int32_t>, int32_t> kv_;
};

TEST(DecoderSchedulerTest, RollbacksResetsAndCancelsNeverChangeRepeatOrLoseAToken) {
  const auto calbin = TinyCalbin();
  for (uint32_t seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    DecoderScheduler scheduler(calbin->manifest(), /*kv_pages=*/9);
    PagedDevice device(calbin->manifest());
    std::vector<std::pair<Tokens, std::shared_ptr<Answer>>> requests;
    for (int i = 0; i < 12; ++i) {
      Tokens prompt(1 + random() % (i % 2 == 0 ? 290 : 20));
      for (int32_t& token : prompt) token = static_cast<int32_t>(random() % kTinyVocabularySize);
      requests.emplace_back(prompt, std::make_shared<Answer>());
      scheduler.Add({SequenceWork{.prompt = prompt, .max_new_tokens = 20}, requests.back().second});
    }
    while (const std::optional<Scheduler::Job> job = scheduler.Plan()) {
      const std::vector<std::byte> output = device.Run(scheduler, job->program);
      const uint32_t fate = random() % 40;
      fate < 4 ? scheduler.RollBack(absl::OkStatus()) : scheduler.Commit(output);
      if (fate == 0) {
        device.LoseMemory();
        scheduler.ForgetKv();
      }
      if (fate == 5) requests[random() % requests.size()].second->Cancel();
      scheduler.DropCancelled();
    }
    EXPECT_EQ(scheduler.load().kv_pages_used, 0U);
    for (auto& [tokens, answer] : requests) {
      int count = 0;
      for (bool done = false; !done;) {
        const AnswerPart part = answer->NextWithin({}).value();
        done = part.is_last;
        if (!part.token) break;
        ASSERT_EQ(*part.token, NextToken(tokens)) << seed;
        tokens.push_back(*part.token);
        ++count;
      }
      EXPECT_TRUE(count == 20 || answer->cancelled());
      EXPECT_FALSE(answer->NextWithin({}).has_value());
    }
  }
}

TEST(KvPagesTest, ALengthGrowsOnlyOnCommitAndPromisesBoundAdmission) {
  KvAllocator allocator(/*page_count=*/3, /*page_length=*/4);
  std::optional<KvSequence> sequence = allocator.Admit(8);
  EXPECT_FALSE(allocator.Admit(5).has_value());
  sequence->Reserve(3).Commit();
  EXPECT_THAT(sequence->Reserve(2).pages(), testing::ElementsAre(1, 2));
  EXPECT_EQ(sequence->length(), 3U);
  EXPECT_EQ(allocator.pages_in_use(), 1U);
  sequence.reset();
  EXPECT_EQ(allocator.pages_in_use(), 0U);
  EXPECT_TRUE(allocator.Admit(12).has_value());
}

// How many looks pass before the watchdog barks, or 100.
int LooksUntilStuck(const std::function<berth_chip_health(uint64_t)>& health) {
  Watchdog watchdog;
  int looks = 1;
  while (looks < 100 && !watchdog.Look(health(looks))) ++looks;
  return looks;
}

TEST(WatchdogTest, TellsASlowJobFromAHungChipAndFromALostCompletion) {
  using Health = berth_chip_health;
  EXPECT_EQ(
      LooksUntilStuck([](uint64_t i) { return Health{.jobs_in_flight = 1, .progress = i / 7}; }),
      100);
  EXPECT_EQ(LooksUntilStuck([](uint64_t) { return Health{.jobs_in_flight = 1}; }), 9);
  EXPECT_EQ(LooksUntilStuck([](uint64_t i) {
              return Health{.jobs_in_flight = 1, .jobs_completed = i, .progress = i};
            }),
            9);
}

}  // namespace
}  // namespace berth
