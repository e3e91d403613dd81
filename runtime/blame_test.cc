// The witness decides between a chip and a model, and what has failed comes back by itself.

#include <sys/resource.h>

#include "absl/cleanup/cleanup.h"
#include "base/testing.h"
#include "driver_shim/driver.h"
#include "driver_shim/plugin.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using testing::HasSubstr;

uint64_t Resets(const Runtime& runtime) {
  uint64_t resets = 0;
  for (const ChipReport& chip : runtime.Health()) resets += chip.resets;
  return resets;
}

TEST(BlameTest, ACalbinOfNansCostsItsNeighboursNoReset) {
  const auto runtime = Must(Runtime::Create(TestOptions("sim:reset=board")));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .chips = {"sim0-1"}}));
  const auto nans = WithNanWeights(TinyPath());
  for (int i = 0; i < 20; ++i)
    EXPECT_THAT(runtime->Load({.name = "b", .path = nans, .chips = {"sim0-0"}}),
                FailsWith("golden"));
  EXPECT_EQ(Resets(*runtime), 0U);
  ExpectExactAnswer(*runtime, "a");
}

TEST(BlameTest, AStoredModelThatNoLongerMeetsItsGoldenFailsAlone) {
  RuntimeOptions options = TestOptions();
  options.state_folder = NewTestFolder();
  // Llama has the op that the second driver gets wrong. GPT-2 and the witness do not.
  const auto gpt2 = RandomCalbin(
      R"({"model_type": "gpt2", "n_embd": 48, "n_head": 3, "n_layer": 1, "n_positions": 128,
          "vocab_size": 131})",
      {.weights = "f32", .batches = {1}});
  {
    const auto runtime = Must(Runtime::Create(options));
    ASSERT_OK(runtime->Load({.name = "stale", .path = TinyPath()}));
    ASSERT_OK(runtime->Load({.name = "sound", .path = gpt2, .chips = {"sim0-0"}}));
  }
  options.drivers = {"sim:skew=gated_matmul"};
  {
    const auto runtime = Must(Runtime::Create(options));
    EXPECT_EQ(Must(runtime->Model("stale")).state, ModelState::kFailed);
    EXPECT_THAT(Must(runtime->Model("stale")).reason, HasSubstr("golden"));
    EXPECT_EQ(Must(Collect(runtime->Generate("sound", SeededRequest(7)))), Undisturbed(gpt2, 7));
    EXPECT_EQ(CountEvents(*runtime, "chip_quarantined"), 0U);
  }
  options.drivers = {"sim"};
  ExpectExactAnswer(*Must(Runtime::Create(options)), "stale");
}

TEST(BlameTest, AChipThatFailsTheWitnessIsResetEvenUnderANewCalbin) {
  for (const char* fault : {"silent-corruption", "corrupt-output"}) {
    const auto runtime = Must(Runtime::Create(TestOptions()));
    ASSERT_OK(runtime->InjectFault("sim0-0", fault));
    ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(1, 2)}));
    EXPECT_EQ(runtime->Health()[0].resets, 1U) << fault;
    EXPECT_EQ(runtime->Health()[1].resets, 0U) << fault;
    ExpectExactAnswer(*runtime, "a", 2);
  }
}

TEST(BlameTest, ACalbinThatKeepsFaultingItsChipIsBannedAndSpendsNoBudget) {
  RuntimeOptions options = TestOptions();
  options.reset_budget = 2;
  const auto runtime = Must(Runtime::Create(options));
  // Each of its goldens meets one at its first job, and each witness of two jobs meets none.
  for (uint32_t i = 0; i < 3; ++i)
    ASSERT_OK(runtime->InjectFault("sim0-0", "ccu-exception", 3 * i));
  const LoadRequest load = {.name = "a", .path = TinyPath(), .chips = {"sim0-0"}};
  EXPECT_THAT(runtime->Load(load), FailsWith("keeps making the chip fail"));
  EXPECT_THAT(runtime->Load(load), FailsWith("closed to this calbin"));
  AwaitState(*runtime, 0, ChipState::kHealthy);
  EXPECT_EQ(Resets(*runtime), 3U);
  EXPECT_EQ(runtime->Health()[0].recoveries_left, 2U);
  ASSERT_OK(runtime->Reset("sim0-0"));
  EXPECT_OK(runtime->Load(load));
}

TEST(BlameTest, WhereTheWitnessCannotRunANeighboursGoldenDecides) {
  static const berth_driver_api* const kSimulator =
      Must(LoadPlugin(Must(FindPlugin({.plugin = "sim"}))));
  static berth_driver_api api = *kSimulator;
  api.supports_command = nullptr;
  api.supports = [](berth_driver* driver, uint32_t chip, uint32_t op, uint32_t type) {
    return op != BERTH_OP_LAYER_NORM ? kSimulator->supports(driver, chip, op, type) : 0;
  };
  std::vector<std::unique_ptr<Driver>> drivers;
  drivers.push_back(Must(Driver::Open(api, {}, 1)));
  const auto runtime = Must(Runtime::Create(TestOptions(), std::move(drivers)));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .chips = {"sim0-0"}}));
  LoadRequest load = {.name = "b", .path = WithWrongGolden(TinyPath()), .chips = {"sim0-0"}};
  EXPECT_THAT(runtime->Load(load), FailsWith("golden"));
  EXPECT_EQ(Resets(*runtime), 0U);

  ASSERT_OK(runtime->InjectFault("sim0-0", "silent-corruption"));
  load.path = TinyPath(2);
  EXPECT_OK(runtime->Load(load));
  EXPECT_EQ(Resets(*runtime), 1U);
}

TEST(ConvergenceTest, AModelThatFailedForLackOfRoomComesBackWhenThereIsSome) {
  RuntimeOptions options = TestOptions(absl::StrCat("sim:memory=", TinyBytes() * 10 / 6));
  options.reset_budget = 0;
  const auto runtime = Must(Runtime::Create(options));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath()}));
  ASSERT_OK(runtime->Load({.name = "b", .path = TinyPath()}));
  ASSERT_OK(runtime->InjectFault("sim0-0", "device-lost"));
  AwaitState(*runtime, "a", ModelState::kFailed);
  EXPECT_THAT(Must(runtime->Model("a")).reason, HasSubstr("Unload a model"));
  ASSERT_OK(runtime->Unload("b"));
  AwaitState(*runtime, "a", ModelState::kReady);
  ExpectExactAnswer(*runtime, "a");
}

TEST(ConvergenceTest, ARecoveryOutlastsAShortageOfDescriptors) {
  for (const auto& [driver, fault, setback] :
       {std::tuple("sim", "device-lost", "load_retried"),
        std::tuple("sim:isolate=true", "driver-crash", "chip_reset_failed")}) {
    const auto runtime = Must(Runtime::Create(TestOptions(driver)));
    ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath(), .chips = {"sim0-0"}}));
    ASSERT_OK(runtime->InjectFault("sim0-0", fault, 9));
    absl::StatusOr<std::shared_ptr<Answer>> answer;
    {
      rlimit limit = {};
      ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
      const rlimit none = {.rlim_cur = 3, .rlim_max = limit.rlim_max};
      ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
      const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &limit); };
      answer = runtime->Generate("a", SeededRequest(7));
      // More than the six resets that would fail a chip.
      AwaitUntil(*runtime, [&] { return CountEvents(*runtime, setback) >= 7; });
    }
    EXPECT_EQ(Must(Collect(answer)), Undisturbed(TinyPath(), 7)) << driver;
  }
}

TEST(ConvergenceTest, ACalbinThatWasMissingAtARestartComesBackOnceItIsThere) {
  RuntimeOptions options = TestOptions();
  options.state_folder = NewTestFolder();
  const auto path = NewTestFolder() / "a.calbin";
  std::filesystem::copy_file(TinyPath(), path);
  ASSERT_OK(Must(Runtime::Create(options))->Load({.name = "a", .path = path}));
  for (const bool resets : {true, false}) {
    std::filesystem::remove(path);
    const auto runtime = Must(Runtime::Create(options));
    EXPECT_THAT(runtime->Reset("sim0-0"), FailsWith("did not come back: it could not be restored"));
    std::filesystem::copy_file(TinyPath(), path);
    if (resets) {
      ASSERT_OK(runtime->Reset("sim0-0"));
    } else {
      AwaitState(*runtime, "a", ModelState::kReady);
    }
    ExpectExactAnswer(*runtime, "a");
  }
}

TEST(ConvergenceTest, ACalbinThatWasOverwrittenInPlaceComesBackOnceItIsReplaced) {
  const auto path = NewTestFolder() / "a.calbin";
  std::filesystem::copy_file(TinyPath(), path);
  const auto runtime = Must(Runtime::Create(TestOptions()));
  ASSERT_OK(runtime->Load({.name = "a", .path = path}));
  std::filesystem::copy_file(TinyPath(2), path, std::filesystem::copy_options::overwrite_existing);
  EXPECT_THAT(runtime->Reset("sim0-0"), FailsWith("did not come back"));
  ASSERT_OK(WriteFile(path, Must(ReadFile(TinyPath(), 1 << 30))));
  AwaitState(*runtime, "a", ModelState::kReady);
  ExpectExactAnswer(*runtime, "a");
}

}  // namespace
}  // namespace berth
