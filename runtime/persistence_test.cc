#include "base/testing.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class PersistenceTest : public testing::Test {
 protected:
  PersistenceTest() { options_.state_folder = NewTestFolder(); }

  Runtime& Restart() {
    runtime_.reset();
    runtime_ = Must(Runtime::Create(options_));
    return *runtime_;
  }

  RuntimeOptions options_ = TestOptions("sim:boards=2");
  std::unique_ptr<Runtime> runtime_;
};

TEST_F(PersistenceTest, ARestartDoesNotMakeABadChipHealthyOrRefillABudget) {
  options_.reset_budget = 1;
  Restart();
  for (const char* outcome : {"chip_recovered", "chip_failed"}) {
    ASSERT_OK(runtime_->InjectFault("sim0-0", "device-lost"));
    AwaitUntil(*runtime_, [&] { return CountEvents(*runtime_, outcome) == 1; });
  }
  const ChipReport chip = Restart().Health()[0];
  EXPECT_EQ(chip.state, ChipState::kFailed);
  EXPECT_EQ(chip.recoveries_left, 0U);
  EXPECT_EQ(CountEvents(*runtime_, "chip_reset"), 1U);
}

TEST_F(PersistenceTest, ACalbinThatChangedOrVanishedIsReportedAndBlocksNoOther) {
  Restart();
  const auto folder = NewTestFolder();
  for (const char* name : {"changed", "kept", "vanished"}) {
    std::filesystem::copy_file(TinyPath(), folder / name);
    ASSERT_OK(runtime_->Load({.name = name, .path = folder / name}));
  }
  const ModelReport before = runtime_->Models()[1];
  runtime_.reset();
  std::filesystem::remove(folder / "vanished");
  std::filesystem::copy_file(TinyPath(2), folder / "changed",
                             std::filesystem::copy_options::overwrite_existing);

  const std::vector<ModelReport> models = Restart().Models();
  EXPECT_THAT(models[0].reason, HasSubstr("has changed"));
  EXPECT_THAT(models[2].reason, HasSubstr("No such file"));
  EXPECT_EQ(models[1].chips, before.chips);
  EXPECT_GT(models[1].generation, before.generation);
  EXPECT_EQ(Must(Collect(runtime_->Generate("kept", SeededRequest(1)))),
            Undisturbed(TinyPath(), 1));
  EXPECT_THAT(runtime_->Generate("changed", SeededRequest(1)), FailsWith("has changed"));
  EXPECT_OK(runtime_->Load({.name = "changed", .path = folder / "changed", .replace = true}));
  EXPECT_OK(runtime_->Unload("vanished"));
  EXPECT_EQ(Restart().Models().size(), 2U);
}

TEST_F(PersistenceTest, AChangeThatCannotBeSavedIsRefusedAndUndone) {
  ASSERT_OK(Restart().Load({.name = "a", .path = TinyPath()}));
  std::filesystem::remove_all(options_.state_folder);
  EXPECT_THAT(runtime_->Load({.name = "b", .path = TinyPath()}), FailsWith("cannot save"));
  EXPECT_THAT(runtime_->Unload("a"), FailsWith("cannot save"));
  EXPECT_THAT(runtime_->Cordon("sim0-0"), FailsWith("cannot save"));
  EXPECT_THAT(runtime_->CreateVirtualDevice({"v", {"sim0-0"}}), FailsWith("cannot save"));
  EXPECT_EQ(runtime_->Models().size(), 1U);
  EXPECT_EQ(runtime_->Health()[0].state, ChipState::kHealthy);
  EXPECT_TRUE(runtime_->VirtualDevices().empty());
  EXPECT_OK(Collect(runtime_->Generate("a", SeededRequest(1))));
}

TEST_F(PersistenceTest, AFolderThatIsInUseDamagedOrNewerIsRefusedAndLeftAlone) {
  Restart();
  EXPECT_THAT(Runtime::Create(options_), FailsWith(absl::StrCat("in use by process ", getpid())));
  runtime_.reset();
  for (const auto& [contents, message] :
       {std::pair(R"({"format_version": 2})", "version 2, which is newer"),
        std::pair(R"({"format_version": 1, "mod)", "damaged")}) {
    ASSERT_OK(WriteFile(options_.state_folder / "state.json", contents));
    EXPECT_THAT(Runtime::Create(options_), FailsWith(message));
    EXPECT_EQ(Must(ReadFile(options_.state_folder / "state.json", 100)), contents);
  }
}

// The files in testdata were written by the first release of each format. They never change.
TEST_F(PersistenceTest, StateAndCalbinOfFormatVersion1StillOpenWhole) {
  std::filesystem::copy_file("runtime/testdata/state-v1.json",
                             options_.state_folder / "state.json");
  Restart();
  const ModelReport model = runtime_->Models().at(0);
  EXPECT_EQ(model.state, ModelState::kReady) << model.reason;
  EXPECT_THAT(model.chips, ElementsAre("sim0-1"));
  EXPECT_EQ(model.kv_tokens, 128U);
  EXPECT_EQ(runtime_->VirtualDevices().at(0).owner, "search");
  EXPECT_EQ(runtime_->Health()[2].state, ChipState::kDrained);
  EXPECT_EQ(runtime_->Health()[3].state, ChipState::kFailed);
  EXPECT_EQ(runtime_->EventsAfter(0).at(0).kind, "vdevice_created");
  // As transformers continues that prompt.
  EXPECT_THAT(Must(Collect(runtime_->Generate("tiny", {.prompt = "the ship", .max_tokens = 6}))),
              ElementsAre(59, 277, 134, 179, 188, 123));
  // Each is checked against its own golden.
  EXPECT_OK(runtime_->Load({.name = "split", .path = "runtime/testdata/split-q4-v1.calbin"}));
  EXPECT_OK(runtime_->Load({.name = "encoder", .path = "runtime/testdata/encoder-bf16-v1.calbin"}));
}

}  // namespace
}  // namespace berth
