// 64 clients on one model with too little KV, with cancels and seeded faults.

#include <random>
#include <thread>

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "runtime/testing.h"

namespace berth {
namespace {

constexpr uint32_t kClients = 64;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int kRequestsEach = 2;
#else
constexpr int kRequestsEach = 12;
#endif

// Short or long, greedy or sampled, and often with the same start.
GenerateRequest MixedRequest(uint32_t seed) {
  std::mt19937 random(seed);
  Tokens prompt(1 + random() % (seed % 4 == 0 ? 290 : 80), 5);
  for (size_t i = random() % prompt.size(); i < prompt.size(); ++i) {
    prompt[i] = static_cast<int32_t>(random() % kTinyVocabularySize);
  }
  return {.prompt = prompt,
          .max_tokens = static_cast<uint32_t>(1 + random() % 140),
          .temperature = seed % 3 == 0 ? 0 : 0.9,
          .top_k = seed % 5 == 0 ? 20 : 0,
          .top_p = seed % 2 == 0 ? 0.95 : 1,
          .seed = seed,
          .urgency = {static_cast<Priority>(random() % 3)}};
}

void Ask(Runtime& runtime, uint32_t index, const Tokens& solo, bool cancels) {
  const auto answer = runtime.Generate("a", MixedRequest(index));
  ASSERT_OK(answer);
  if (!cancels) {
    EXPECT_EQ(Collect(answer), absl::StatusOr<Tokens>(solo));
    return;
  }
  for (size_t i = 0; i < solo.size() / 2; ++i) ASSERT_EQ((*answer)->Next().token, solo[i]);
  (*answer)->Cancel();
  const absl::Status end = Collect(answer).status();
  EXPECT_TRUE(end.ok() || absl::IsCancelled(end)) << end;
}

TEST(CrowdTest, EveryAnswerEqualsItsSoloRunAndEverythingIsFreeAfterwards) {
  const LoadRequest load = {
      .name = "a", .path = TinyCalbin()->path(), .chips = {"sim0-0"}, .kv_tokens = 64 * 70};
  std::vector<Tokens> solo;
  const auto quiet = Must(Runtime::Create(TestOptions()));
  ASSERT_OK(quiet->Load(load));
  for (uint32_t i = 0; i < kClients; ++i) {
    GenerateRequest request = MixedRequest(i);
    request.owner = absl::StrCat(i);
    solo.push_back(Must(Collect(quiet->Generate("a", request))));
  }

  RuntimeOptions options = TestOptions("sim:fault_period=150,fault_seed=1");
  options.calm_period = std::chrono::milliseconds(1);
  const auto runtime = Must(Runtime::Create(options));
  ASSERT_OK(runtime->Load(load));
  {
    std::vector<std::jthread> clients;
    for (uint32_t client = 0; client < kClients; ++client) {
      clients.emplace_back([&, client] {
        std::mt19937 random(client);
        for (int i = 0; i < kRequestsEach; ++i) {
          const uint32_t index = random() % kClients;
          Ask(*runtime, index, solo[index], /*cancels=*/random() % 5 == 0);
        }
      });
    }
  }
  AwaitUntil(*runtime, [&] {
    const ModelReport model = runtime->Models()[0];
    return model.load.requests() + model.load.jobs_in_flight + model.kv_tokens_used == 0;
  });
  const ModelReport model = runtime->Models()[0];
  EXPECT_GT(model.counters.failed_jobs, 0U);
  EXPECT_GT(model.counters.overlap_seconds, 0);
  EXPECT_GT(model.load.reused_tokens, 0U);
  std::cout << runtime->Health()[0].resets << " resets, " << model.counters.failed_jobs
            << " failed jobs, " << model.load.preemptions << " pre-emptions, "
            << model.load.reused_tokens << " tokens reused\n";
  ASSERT_OK(runtime->Unload("a"));
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, 0U);
}

}  // namespace
}  // namespace berth
