// Loading, generating, swapping and unloading, with no faults but those of the files.

#include <random>
#include <thread>

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "driver_shim/driver.h"
#include "driver_shim/plugin.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using testing::AnyOf;
using testing::ElementsAre;

std::vector<std::vector<float>> LogitsOf(Runtime& runtime, const Tokens& prompt, uint32_t count,
                                         Tokens* tokens = nullptr) {
  const auto answer =
      Must(runtime.Generate("a", {.prompt = prompt, .max_tokens = count, .wants_logits = true}));
  std::vector<std::vector<float>> rows;
  for (uint32_t i = 0; i < count; ++i) {
    const AnswerPart part = answer->Next();
    rows.push_back(part.logits);
    if (tokens != nullptr) tokens->push_back(part.token.value());
  }
  return rows;
}

TEST(LifecycleTest, LogitsAreTheSameBitsFromPrefillAndDecodeOnAnyThreads) {
  for (const char* weights : {"f32", "bf16", "q8", "q4"}) {
    const auto path = TinyCalbin(1, {.weights = weights})->path();
    const auto decoder = Must(Runtime::Create(TestOptions()));
    const auto prefiller = Must(Runtime::Create(TestOptions("sim:threads=3")));
    ASSERT_OK(decoder->Load({.name = "a", .path = path}));
    ASSERT_OK(prefiller->Load({.name = "a", .path = path}));
    Tokens tokens = {5};
    const auto decoded = LogitsOf(*decoder, {5}, 280, &tokens);
    // Each bucket, each side of a page's edge, and two chunks.
    for (const size_t length : {2, 16, 17, 64, 65, 256, 257, 280}) {
      const Tokens prompt(tokens.begin(), tokens.begin() + static_cast<int>(length));
      EXPECT_EQ(LogitsOf(*prefiller, prompt, 1)[0], decoded[length - 1])
          << weights << " " << length;
    }
  }
}

TEST(LifecycleTest, ConcurrentRequestsEqualTheirSoloRunsAndGiveBackTheirKv) {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .kv_tokens = 512}));
  std::vector<std::shared_ptr<Answer>> answers;
  for (uint32_t seed = 0; seed < 12; ++seed)
    answers.push_back(Must(runtime->Generate("a", SeededRequest(seed))));
  const auto cancelled = Must(runtime->Generate("a", SeededRequest(0, 200)));
  cancelled->Cancel();
  for (uint32_t seed = 0; seed < 12; ++seed)
    EXPECT_EQ(Must(Collect(answers[seed])), Undisturbed(TinyPath(), seed));
  EXPECT_THAT(Collect(cancelled), FailsWith("cancelled"));
  AwaitUntil(*runtime, [&] { return runtime->Models()[0].kv_tokens_used == 0; });
}

TEST(LifecycleTest, TheRuntimesAccountIsTheDriversAndAnUnloadClearsBoth) {
  const auto runtime = Must(Runtime::Create(Cramped()));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath()}));
  EXPECT_EQ(runtime->Models()[0].memory_bytes, runtime->Health()[0].memory_used_bytes);
  EXPECT_THAT(runtime->Load({.name = "b", .path = TinyPath(2)}), FailsWith("is free (\"a\" holds"));
  const auto running = runtime->Generate("a", SeededRequest(1, 200));
  ASSERT_OK(runtime->Unload("a"));
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, 0U);
  EXPECT_OK(runtime->Load({.name = "b", .path = TinyPath(2)}));
  EXPECT_EQ(Must(Collect(running)).size(), 200U);
  EXPECT_THAT(runtime->Generate("a", SeededRequest(1)), FailsWith("no model \"a\". Loaded: b"));
}

TEST(LifecycleTest, BadRequestsAreRefusedByName) {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .kv_tokens = 64}));
  EXPECT_THAT(runtime->Load({.name = "a", .path = TinyPath()}), FailsWith("already loaded"));
  EXPECT_THAT(runtime->Load({.name = "a\nb", .path = TinyPath()}),
              FailsWith("\"a\\x0ab\" is not a valid"));
  EXPECT_THAT(runtime->Load({.name = "b", .path = TinyPath(), .chips = {"sim7-0"}}),
              FailsWith("The chips are sim0-0"));
  EXPECT_THAT(runtime->Load({.name = "b", .path = TinyPath(1, 2), .chips = {"sim0-0"}}),
              FailsWith("2 linked chips"));
  EXPECT_THAT(runtime->Generate("a", {.prompt = Tokens(kTinyContextLength)}),
              FailsWith("--context"));
  EXPECT_THAT(runtime->Generate("a", {.prompt = Tokens(65)}), FailsWith("--kv-tokens"));
  EXPECT_THAT(runtime->Generate("a", {.prompt = Tokens{-1}}), FailsWith("token -1 is outside"));
  EXPECT_THAT(runtime->Generate("a", {.prompt = "text"}), FailsWith("without a tokenizer"));
  EXPECT_THAT(runtime->Embed("a", {"text"}), FailsWith("does not embed"));
  // The answer is cut to the KV room, and does not wait for more.
  EXPECT_EQ(Must(Collect(runtime->Generate("a", {.prompt = Tokens(60)}))).size(), 5U);
}

TEST(LifecycleTest, AModelThatFailsItsGoldenIsNeverReadyAndCostsNoReset) {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  EXPECT_THAT(runtime->Load({.name = "a", .path = WithWrongGolden(TinyPath())}),
              FailsWith("the golden of"));
  EXPECT_TRUE(runtime->Models().empty());
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, 0U);
  EXPECT_EQ(runtime->Health()[0].resets, 0U);
}

TEST(LifecycleTest, ADriverThatLacksAnOpFailsTheLoadNamingIt) {
  static berth_driver_api api = *Must(LoadPlugin(Must(FindPlugin({.plugin = "sim"}))));
  api.supports_command = nullptr;
  api.supports = [](berth_driver*, uint32_t, uint32_t op, uint32_t) {
    return op != BERTH_OP_GATED_MATMUL ? 1 : 0;
  };
  std::vector<std::unique_ptr<Driver>> drivers;
  drivers.push_back(Must(Driver::Open(api, {}, 1)));
  EXPECT_THAT(Must(Runtime::Create(TestOptions(), std::move(drivers)))
                  ->Load({.name = "a", .path = TinyPath()}),
              FailsWith("lacks the op gated_matmul for f32"));
}

class SwapTest : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(BothFit, SwapTest, testing::Bool());

TEST_P(SwapTest, NoRequestFailsAndAFailedReplacementLeavesTheOldModel) {
  const auto runtime = Must(Runtime::Create(GetParam() ? TestOptions() : Cramped()));
  const std::array paths = {TinyPath(1), TinyPath(2)};
  const std::array expected = {Undisturbed(paths[0], 3), Undisturbed(paths[1], 3)};
  const auto wrong = WithWrongGolden(paths[1]);
  ASSERT_OK(runtime->Load({.name = "a", .path = paths[0], .chips = {"sim0-0"}}));
  {
    const std::jthread traffic([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        EXPECT_THAT(Must(Collect(runtime->Generate("a", SeededRequest(3)))),
                    AnyOf(expected[0], expected[1]));
      }
    });
    for (int i = 1; i <= 6; ++i) {
      ASSERT_OK(runtime->Load({.name = "a", .path = paths[i % 2], .replace = true}));
      EXPECT_THAT(runtime->Load({.name = "a", .path = wrong, .replace = true}),
                  FailsWith("golden"));
      EXPECT_EQ(Must(Collect(runtime->Generate("a", SeededRequest(3)))), expected[i % 2]);
    }
  }
  EXPECT_EQ(CountEvents(*runtime, "model_swapping") == 0, GetParam());
  EXPECT_TRUE(runtime->Models()[0].pinned);
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, TinyBytes());
}

TEST(LifecycleTest, RacingLoadsAndUnloadsOfOneNameTakeTurns) {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  const auto path = TinyPath();
  std::atomic<int> balance = 0;
  {
    std::vector<std::jthread> operators(3);
    for (std::jthread& thread : operators) {
      thread = std::jthread([&] {
        for (int round = 0; round < 10; ++round) {
          balance += runtime->Load({.name = "a", .path = path}).ok() ? 1 : 0;
          const absl::Status status = Collect(runtime->Generate("a", SeededRequest(1))).status();
          EXPECT_TRUE(status.ok() || absl::IsNotFound(status) || absl::IsUnavailable(status))
              << status;
          balance -= runtime->Unload("a").ok() ? 1 : 0;
        }
      });
    }
  }
  EXPECT_EQ(balance, 0);
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes + runtime->Health()[1].memory_used_bytes, 0U);
}

TEST(LifecycleTest, AVirtualDeviceConfinesItsModelsToItsChipsAndQuota) {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  ASSERT_OK(runtime->CreateVirtualDevice({"team", {"sim0-1"}, TinyBytes() * 3 / 2}));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .virtual_device = "team"}));
  EXPECT_THAT(runtime->Models()[0].chips, ElementsAre("sim0-1"));
  EXPECT_THAT(runtime->Load({.name = "b", .path = TinyPath(), .virtual_device = "team"}),
              FailsWith("of its quota"));
  EXPECT_THAT(runtime->Load(
                  {.name = "b", .path = TinyPath(), .chips = {"sim0-0"}, .virtual_device = "team"}),
              FailsWith("does not have the chip"));
  EXPECT_OK(runtime->Load({.name = "a", .path = TinyPath(2), .replace = true}));
  EXPECT_EQ(runtime->VirtualDevices()[0].memory_used_bytes, TinyBytes());
  EXPECT_THAT(runtime->DeleteVirtualDevice("team"), FailsWith("has the model \"a\""));
}

TEST(LifecycleTest, ADrainMovesWhatCanMoveAndSuspendsTheRestUntilUncordoned) {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  ASSERT_OK(runtime->Load({.name = "free", .path = TinyPath()}));
  ASSERT_OK(runtime->Load({.name = "pinned", .path = TinyPath(), .chips = {"sim0-0"}}));
  ASSERT_OK(runtime->Cordon("sim0-0"));
  EXPECT_THAT(runtime->Load({.name = "new", .path = TinyPath(), .chips = {"sim0-0"}}),
              FailsWith("is cordoned"));
  const auto moving = runtime->Generate("free", SeededRequest(4, 200));
  const auto finishing = runtime->Generate("pinned", SeededRequest(4, 200));
  ASSERT_OK(runtime->Drain("sim0-0"));
  EXPECT_EQ(runtime->Health()[0].state, ChipState::kDrained);
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, 0U);
  EXPECT_THAT(runtime->Models()[0].chips, ElementsAre("sim0-1"));
  EXPECT_THAT(runtime->Generate("pinned", SeededRequest(4)), FailsWith("SUSPENDED"));
  const Tokens expected = Undisturbed(TinyPath(), 4, 200);
  EXPECT_EQ(Must(Collect(moving)), expected);
  EXPECT_EQ(Must(Collect(finishing)), expected);
  ASSERT_OK(runtime->Uncordon("sim0-0"));
  EXPECT_EQ(Must(Collect(runtime->Generate("pinned", SeededRequest(4, 200)))), expected);
}

TEST(LifecycleTest, APhysicalDeviceHasOneOwnerAndARefusalNamesIt) {
  const RuntimeOptions options =
      TestOptions(absl::StrCat("sim:serial=test", getpid(), "x", std::random_device()()));
  auto owner = Must(Runtime::Create(options));
  EXPECT_THAT(Runtime::Create(options), FailsWith(absl::StrCat("is held by process ", getpid())));
  owner.reset();
  EXPECT_OK(Runtime::Create(options));
}

}  // namespace
}  // namespace berth
