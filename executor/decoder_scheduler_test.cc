// The scheduler and its KV allocator on a fake clock, against a stand-in for the device
// that keeps real KV pages.

#include "executor/decoder_scheduler.h"

#include <cmath>
#include <deque>
#include <future>
#include <list>
#include <map>
#include <random>

#include "base/testing.h"
#include "compiler/tiny_model.h"

namespace berth {
namespace {

using Tokens = std::vector<int32_t>;
using Phase = Scheduler::Job::Phase;
using std::chrono::seconds;

constexpr Duration kJobTime = std::chrono::milliseconds(20);
constexpr size_t kChunk = 256;
constexpr size_t kLargestBatch = 4;
// In a KV slot, it makes the logits of every sequence that reads it NaNs.
constexpr int32_t kOverflow = -1;
// A sequence that starts with it mostly repeats itself.
constexpr int32_t kEcho = 130;

// Depends on every token so far and on their order, as a model's next token does.
int32_t NextToken(const Tokens& tokens) {
  uint32_t hash = 1;
  for (const int32_t token : tokens) hash = hash * 31 + token;
  if (tokens[0] == kEcho && tokens.size() > 5 && hash / 7 % 20 > 0)
    return tokens[tokens.size() - 5];
  return static_cast<int32_t>(hash % kTinyVocabularySize);
}

// Stores each token where the page table says, and answers from what it reads back.
class PagedDevice {
 public:
  explicit PagedDevice(const manifest::Manifest& manifest) : manifest_(manifest) {}

  std::vector<std::byte> Run(const Scheduler& scheduler, size_t job_slot, int index) {
    const manifest::Program& program = manifest_.programs(index);
    const DecoderShape shape = Must(DecoderProgram::Find(manifest_, index)).shape();
    std::vector<std::byte> input(program.input_bytes());
    scheduler.WriteInput(job_slot, input);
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
      MutableViewAs<float>(output)[lane * kTinyVocabularySize + NextToken(seen)] =
          std::ranges::count(seen, kOverflow) > 0 ? NAN : 1;
    }
    return output;
  }

  void LoseMemory() { kv_.clear(); }
  void Spoil(int32_t token) {
    for (auto& [place, held] : kv_) held = held == token ? kOverflow : held;
  }

 private:
  const manifest::Manifest& manifest_;
  std::map<std::pair<int32_t, int32_t>, int32_t> kv_;
};

const manifest::Manifest& TinyManifest() {
  static const auto kCalbin = TinyCalbin(1, {.batches = {1, kLargestBatch}});
  return kCalbin->manifest();
}

// A request, and what has come of it.
struct Client {
  Tokens tokens;  // The prompt, and then all that was delivered.
  size_t tokens_left;
  std::shared_ptr<Answer> answer = std::make_shared<Answer>();
  std::optional<AnswerPart> end;
  Time sent;
  std::optional<Time> last_token;
  Duration first_wait{};
  Duration longest_gap{};
  size_t prefilled_at_last_token = 0;
  size_t most_prefill_between_tokens = 0;
};

// Drives a scheduler as an executor does, and checks every token that comes out.
class Rig {
 public:
  enum class Fate { kCommit, kRollBack, kReset };

  Rig(uint32_t seed, uint32_t pages, size_t slots = 2, size_t drafts = 0)
      : random(seed),
        scheduler(TinyManifest(), pages, /*sampling_threads=*/0, drafts),
        pages_(pages),
        slots_(slots) {}

  // Many start alike.
  Tokens Prompt(size_t length) {
    Tokens prompt(length, 7);
    for (size_t i = random() % length; i < length; ++i)
      prompt[i] = static_cast<int32_t>(random() % kTinyVocabularySize);
    return prompt;
  }

  Client& Send(const Tokens& prompt, size_t count, Urgency urgency = {},
               const std::string& owner = "", Time start_by = Time::max()) {
    Client& client =
        clients.emplace_back(Client{.tokens = prompt, .tokens_left = count, .sent = now});
    scheduler.Add({SequenceWork{.prompt = prompt, .max_new_tokens = count, .owner = owner},
                   {client.answer, urgency, now, start_by}});
    return client;
  }

  // Makes the KV that this token has left so far not finite.
  void Spoil(int32_t token) { device_.Spoil(token); }

  // Fills the slots, and ends the oldest job. Returns whether there was one.
  bool Step(Fate fate = Fate::kCommit) {
    while (flights_.size() < slots_) {
      const size_t slot = flights_.empty() ? 0 : 1 - flights_.front().slot;
      const std::optional<Scheduler::Job> job = scheduler.Plan(slot, now);
      if (!job) break;
      flights_.push_back(
          {slot, jobs.emplace_back(*job), device_.Run(scheduler, slot, job->program)});
    }
    most_in_flight = std::max(most_in_flight, flights_.size());
    const bool had_job = !flights_.empty();
    EXPECT_EQ(had_job, scheduler.load().requests() > 0) << "it idles with work to do";
    if (had_job) End(fate);
    scheduler.DropStale(now);
    for (Client& client : clients) Read(client);
    const Scheduler::Load load = scheduler.load();
    EXPECT_LE(load.kv_pages_used + load.kv_pages_cached, pages_);
    EXPECT_EQ(load.requests(), static_cast<size_t>(std::ranges::count_if(
                                   clients, [](const Client& one) { return !one.end; })));
    return had_job && !testing::Test::HasFailure();
  }

  void Finish() {
    while (Step()) {
    }
    EXPECT_EQ(scheduler.load().kv_pages_used, 0U);
  }

  std::mt19937 random;
  DecoderScheduler scheduler;
  Time now;
  std::list<Client> clients;
  std::vector<Scheduler::Job> jobs;
  size_t most_in_flight = 0;

 private:
  struct Flight {
    size_t slot;
    Scheduler::Job job;
    std::vector<std::byte> output;
  };

  void End(Fate fate) {
    now += kJobTime;
    const Flight flight = flights_.front();
    flights_.pop_front();
    if (flight.job.phase == Phase::kPrefill) prefilled_ += flight.job.tokens;
    if (!scheduler.IsFinite(flight.slot, flight.output)) {
      return scheduler.RollBackNonFinite(flight.slot, flight.output, absl::InternalError("NaN"));
    }
    if (fate == Fate::kCommit) return scheduler.Commit(flight.slot, flight.output, now);
    scheduler.RollBack(flight.slot, absl::OkStatus());
    if (fate != Fate::kReset) return;
    for (const Flight& other : std::exchange(flights_, {}))
      scheduler.RollBack(other.slot, absl::OkStatus());
    device_.LoseMemory();
    scheduler.ForgetKv();
  }

  void Read(Client& client) {
    while (std::optional<AnswerPart> part = client.answer->NextWithin({})) {
      ASSERT_FALSE(client.end.has_value()) << "a part came after the last";
      if (part->is_last) client.end = part;
      if (!part->token) continue;
      ASSERT_EQ(*part->token, NextToken(client.tokens));
      ASSERT_EQ(--client.tokens_left == 0, part->is_last);
      client.tokens.push_back(*part->token);
      if (client.last_token) {
        client.longest_gap = std::max(client.longest_gap, now - *client.last_token);
        client.most_prefill_between_tokens = std::max(client.most_prefill_between_tokens,
                                                      prefilled_ - client.prefilled_at_last_token);
      } else {
        client.first_wait = now - client.sent;
      }
      client.last_token = now;
      client.prefilled_at_last_token = prefilled_;
    }
  }

  size_t pages_;
  size_t slots_;
  PagedDevice device_{TinyManifest()};
  std::deque<Flight> flights_;
  size_t prefilled_ = 0;
};

TEST(DecoderSchedulerTest, NothingThatHappensChangesRepeatsOrLosesATokenOrLeaksAPage) {
  uint64_t preemptions = 0;
  uint64_t reused = 0;
  uint64_t accepted = 0;
  for (uint32_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const size_t drafts = seed < 40 ? 0 : 1 + seed % 5;
    Rig rig(seed, /*pages=*/5 + seed % 20, /*slots=*/1 + seed % 2, drafts);
    std::mt19937& random = rig.random;
    for (int step = 0; step < 600; ++step) {
      const uint32_t dice = random() % 100;
      if (dice < 6) {
        const size_t length = 1 + random() % (dice % 2 == 0 ? 290 : 70);
        const Urgency urgency = {static_cast<Priority>(random() % 3),
                                 dice == 0 ? rig.now + seconds(1) : Time::max()};
        Tokens prompt = rig.Prompt(length);
        if (drafts > 0 && dice > 0) prompt[0] = kEcho;
        rig.Send(prompt, 1 + random() % std::min<size_t>(kTinyContextLength - length, 150), urgency,
                 dice % 3 == 0 ? "a" : "b");
      }
      if (dice == 6 && !rig.clients.empty()) rig.clients.back().answer->Cancel();
      rig.Step(dice == 7   ? Rig::Fate::kReset
               : dice > 95 ? Rig::Fate::kRollBack
                           : Rig::Fate::kCommit);
    }
    rig.Finish();
    for (const Client& client : rig.clients) {
      const absl::Status& status = client.end.value().status;
      EXPECT_TRUE(client.tokens_left == 0 || client.answer->cancelled() ||
                  absl::IsDeadlineExceeded(status))
          << status;
    }
    preemptions += rig.scheduler.load().preemptions;
    reused += rig.scheduler.load().reused_tokens;
    accepted += rig.scheduler.load().accepted_tokens;
  }
  EXPECT_GT(preemptions, 40U);
  EXPECT_GT(reused, 4000U);
  EXPECT_GT(accepted, 500U);
}

TEST(DecoderSchedulerTest, DraftsSaveStepsAndStopWhenTheyMissOrTheBatchIsFull) {
  const auto run = [](int32_t first, size_t sequences) {
    Rig rig(/*seed=*/1, /*pages=*/40, /*slots=*/1, /*drafts=*/8);
    for (size_t i = 0; i < sequences; ++i) rig.Send({first, 1, 2, 1, 2, 1, 2}, 300);
    rig.Finish();
    return std::pair(rig.jobs.size(), rig.scheduler.load().drafted_tokens);
  };
  EXPECT_LT(run(kEcho, 1).first, 150U);
  EXPECT_LT(run(/*first=*/0, 1).second, 10U);
  EXPECT_LT(run(kEcho, kLargestBatch).second, 10U);
}

TEST(DecoderSchedulerTest, AFloodOfUrgentWorkDelaysALowRequestOnlyByItsPatience) {
  constexpr size_t kFlood = 12;
  constexpr size_t kJobsPerRequest = 2 + 10;
  for (uint32_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    const bool has_room = seed % 2 == 0;
    Rig rig(seed, /*pages=*/has_room ? 80 : 10);
    const auto flood = [&] {
      while (rig.scheduler.load().requests() < kFlood) {
        rig.Send(rig.Prompt(1 + rig.random() % 290), 10, {Priority::kHigh},
                 absl::StrCat(rig.random()));
      }
    };
    flood();
    const Client& low = rig.Send(rig.Prompt(290), 20, {Priority::kLow});
    const Duration start_bound = kPatienceToStart[2] + kJobTime * kFlood * kJobsPerRequest;
    // Those that are ahead take one round, with a budget of prefills in it.
    const Duration gap_bound =
        kPatienceForAToken[2] + kJobTime * (kFlood / kLargestBatch + 2 * PrefillBudget::kMaxJobs);
    while (!low.end && rig.Step()) {
      ASSERT_LT(rig.now - low.sent, start_bound + 20 * gap_bound);
      std::erase_if(rig.clients, [&](const Client& one) { return one.end && &one != &low; });
      flood();
    }
    EXPECT_LE(low.first_wait, start_bound);
    EXPECT_LE(low.longest_gap, gap_bound);
    if (!has_room) {
      EXPECT_GE(low.first_wait, kPatienceToStart[2]) << "the urgent ones did not pass it";
    }
  }
}

TEST(DecoderSchedulerTest, PromptsDelayAnotherSequencesTokenByOneChunkAtMost) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    Rig rig(seed, /*pages=*/400, /*slots=*/1 + seed % 2);
    for (int step = 0; step < 300; ++step) {
      if (rig.random() % 5 == 0) {
        rig.Send(rig.Prompt(step % 2 == 0 ? 290 : 1 + rig.random() % 290), 1 + rig.random() % 30,
                 {}, absl::StrCat(step));
      }
      rig.Step();
    }
    rig.Finish();
    const auto& worst =
        *std::ranges::max_element(rig.clients, {}, &Client::most_prefill_between_tokens);
    EXPECT_EQ(worst.most_prefill_between_tokens, kChunk) << seed;
  }
}

TEST(DecoderSchedulerTest, ShortPromptsPassALongOneOnlyAFewTimesInARow) {
  Rig rig(1, /*pages=*/100, /*slots=*/1);
  rig.Send(Tokens(300, 1), 1);
  for (int i = 0; i < 6; ++i) rig.Send(Tokens(10, 2), 1);
  rig.Finish();
  std::vector<size_t> sizes;
  for (const Scheduler::Job& job : rig.jobs) sizes.push_back(job.tokens);
  EXPECT_THAT(sizes, testing::ElementsAre(10, 10, 10, 10, 256, 44, 10, 10));
}

TEST(DecoderSchedulerTest, ASecondDecodeJobFliesOnlyWhenItIsFull) {
  for (const size_t sequences : {kLargestBatch + 1, 2 * kLargestBatch}) {
    Rig rig(1, /*pages=*/100);
    for (size_t i = 0; i < sequences; ++i) rig.Send({1}, 50);
    for (int i = 0; i < 20; ++i) rig.Step();
    EXPECT_EQ(rig.most_in_flight, sequences / kLargestBatch);
    EXPECT_THAT(rig.jobs, testing::Each(testing::Field(&Scheduler::Job::lanes, kLargestBatch)));
  }
}

TEST(DecoderSchedulerTest, ANearDeadlineAndAHighPriorityGoFirst) {
  Rig rig(1, /*pages=*/1, /*slots=*/1);
  const Client& low = rig.Send({1}, 2, {Priority::kLow});
  const Client& normal = rig.Send({2}, 2);
  const Client& hurried = rig.Send({3}, 2, {.deadline = rig.now + seconds(1)});
  const Client& high = rig.Send({4}, 2, {Priority::kHigh});
  rig.Finish();
  EXPECT_TRUE(std::ranges::is_sorted(
      std::array{high.first_wait, hurried.first_wait, normal.first_wait, low.first_wait}));
}

TEST(DecoderSchedulerTest, AHigherPriorityTakesTheKvOfALowerOneWhichIsThenReplayed) {
  Rig rig(1, /*pages=*/2);
  const Client& low = rig.Send(Tokens(70, 1), 50, {Priority::kLow});
  for (int i = 0; i < 5; ++i) rig.Step();
  const Client& high = rig.Send(Tokens(70, 2), 5, {Priority::kHigh});
  rig.Finish();
  EXPECT_EQ(high.first_wait, kJobTime);
  EXPECT_EQ(low.tokens_left, 0U);
  EXPECT_EQ(rig.scheduler.load().preemptions, 1U);
}

TEST(DecoderSchedulerTest, TheQueueTimeoutRefusesOnlyThoseThatNeverStarted) {
  Rig rig(1, /*pages=*/1);
  const Client& first = rig.Send({1}, 60, {}, "", rig.now + 10 * kJobTime);
  const Client& second = rig.Send({2}, 60, {}, "", rig.now + 10 * kJobTime);
  rig.Finish();
  EXPECT_OK(first.end.value().status);
  EXPECT_TRUE(absl::IsResourceExhausted(second.end.value().status));
}

TEST(DecoderSchedulerTest, FullPagesAreReusedByTheirOwnerAloneAndNotAfterAReset) {
  Rig rig(1, /*pages=*/20, /*slots=*/1);
  const auto reused = [&](const Tokens& prompt, const std::string& owner) {
    const Client& client = rig.Send(prompt, 70, {}, owner);
    rig.Finish();
    return client.end.value().reused_prompt_tokens;
  };
  Tokens prompt = rig.Prompt(128);
  EXPECT_EQ(reused(prompt, "a"), 0U);
  const Tokens conversation = rig.clients.back().tokens;
  EXPECT_EQ(reused(prompt, "a"), 64U);  // Its last token must be computed.
  EXPECT_EQ(reused(conversation, "a"), 192U);
  EXPECT_EQ(reused(conversation, "b"), 0U);
  prompt[0] ^= 1;
  prompt.push_back(1);
  EXPECT_EQ(reused(prompt, "a"), 0U);  // Its second page is alike, but follows another.
  rig.scheduler.ForgetKv();
  EXPECT_EQ(reused(prompt, "a"), 0U);

  // Those that arrive together share too.
  rig.Send(conversation, 1, {}, "c");
  EXPECT_EQ(reused(conversation, "c"), 192U);
}

// Outside the vocabulary, so that no sequence comes to hold it by chance.
constexpr int32_t kMarker = 1000;

size_t CountPrefills(const Rig& rig) {
  return std::ranges::count(rig.jobs, Phase::kPrefill, &Scheduler::Job::phase);
}

TEST(DecoderSchedulerTest, ALaneThatIsNotFiniteCostsItsNeighboursNoKv) {
  Rig rig(1, /*pages=*/20, /*slots=*/1);
  Client& spoiled = rig.Send({kMarker, 2, 3}, 30);
  Client& neighbour = rig.Send({4, 5, 6}, 30);
  while (rig.jobs.empty() || rig.jobs.back().lanes < 2) rig.Step();
  rig.Spoil(kMarker);
  rig.Finish();
  EXPECT_EQ(spoiled.tokens_left + neighbour.tokens_left, 0U);
  EXPECT_EQ(CountPrefills(rig), 3U) << "one for each, and one for the replay";
}

TEST(DecoderSchedulerTest, ARequestThatOverflowsFailsAloneAndLeavesNothingInTheCache) {
  Rig rig(1, /*pages=*/20, /*slots=*/1);
  Client& neighbour = rig.Send({4, 5, 6}, 40);
  Tokens prompt(kChunk + 10, 7);  // Its first chunk gives no logits, and is published.
  prompt[100] = kOverflow;
  Client& overflowing = rig.Send(prompt, 5);
  rig.Finish();
  EXPECT_THAT(overflowing.end.value().status, FailsWith("may itself be the cause"));
  EXPECT_EQ(neighbour.tokens_left, 0U);
  EXPECT_EQ(CountPrefills(rig), 1U + 2 * kMaxStrikes);
  EXPECT_EQ(rig.scheduler.load().kv_pages_cached, 0U);
}

TEST(DecoderSchedulerTest, ACachedPrefixThatIsNotFiniteIsComputedAfresh) {
  Rig rig(1, /*pages=*/20);
  Tokens prompt(200, 7);
  prompt[10] = kMarker;
  rig.Send(prompt, 1);
  rig.Finish();
  rig.Spoil(kMarker);
  Client& later = rig.Send(prompt, 5);
  rig.Finish();
  EXPECT_EQ(later.tokens_left, 0U);
}

TEST(DecoderSchedulerTest, ASequenceThatIsSlowToSampleHoldsUpNoOtherAndOutlivesAReset) {
  constexpr size_t kTokens = 20;
  DecoderScheduler scheduler(TinyManifest(), 8, /*sampling_threads=*/2);
  PagedDevice device(TinyManifest());
  const auto send = [&](int32_t first) {
    auto answer = std::make_shared<Answer>();
    // With one logit above the rest, this temperature chooses as a greedy request would.
    scheduler.Add(
        {SequenceWork{
             .prompt = {first, 2}, .max_new_tokens = kTokens, .sampling = {.temperature = 1e-3}},
         {answer, {}, {}, Time::max()}});
    return answer;
  };
  const auto run_until = [&](size_t requests) {
    while (scheduler.load().requests() > requests) {
      if (const auto job = scheduler.Plan(0, {}))
        scheduler.Commit(0, device.Run(scheduler, 0, job->program), {});
    }
  };
  const auto expect_whole = [&](Answer& answer, Tokens tokens) {
    for (size_t i = 0; i < kTokens; ++i) {
      tokens.push_back(NextToken(tokens));
      EXPECT_EQ(answer.Next().token, tokens.back());
    }
  };
  std::promise<void> release;
  const std::shared_ptr<Answer> slow = send(1);
  slow->SetListener([released = release.get_future().share()] { released.wait(); });
  const std::shared_ptr<Answer> quick = send(3);
  run_until(1);
  expect_whole(*quick, {3, 2});

  release.set_value();
  device.LoseMemory();
  scheduler.ForgetKv();
  run_until(0);
  expect_whole(*slow, {1, 2});
}

}  // namespace
}  // namespace berth
