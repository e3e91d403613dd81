#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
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

  // What a kill -9 would leave now. The snapshot is read last, in case it is just being replaced.
  std::filesystem::path CopyOfFolder() const {
    const std::filesystem::path copy = NewTestFolder();
    for (const char* name : {"journal.jsonl", "state.json"})
      CHECK_OK(WriteFile(copy / name, Must(ReadFile(options_.state_folder / name, 1 << 30))));
    return copy;
  }

  // One board for each letter, with a hardware id that no other test has.
  void PlugIn(std::string_view cards) {
    options_.drivers.clear();
    for (const char card : cards)
      options_.drivers.push_back(
          absl::StrFormat("sim:chips=1,serial=%c%dx%u", card, getpid(), salt_));
  }

  const uint32_t salt_ = std::random_device()();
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
       {std::pair(R"({"format_version": 3})", "version 3, which is newer"),
        std::pair(R"({"format_version": 1, "mod)", "damaged")}) {
    ASSERT_OK(WriteFile(options_.state_folder / "state.json", contents));
    EXPECT_THAT(Runtime::Create(options_), FailsWith(message));
    EXPECT_EQ(Must(ReadFile(options_.state_folder / "state.json", 100)), contents);
  }
}

TEST_F(PersistenceTest, ACardKeepsItsNameItsStateAndItsModelsWhenAnotherIsRemoved) {
  options_.reset_budget = 0;
  PlugIn("AB");
  ASSERT_OK(Restart().Load({.name = "a", .path = TinyPath(), .chips = {"sim1-0"}}));
  ASSERT_OK(runtime_->InjectFault("sim0-0", "device-lost"));
  AwaitState(*runtime_, 0, ChipState::kFailed);

  const auto chips = [&] {
    std::vector<std::string> states;
    for (const ChipReport& chip : Restart().Health())
      states.push_back(absl::StrCat(chip.id, " ", NameOf(chip.state)));
    ExpectExactAnswer(*runtime_, "a");
    return states;
  };
  PlugIn("B");
  EXPECT_THAT(chips(), ElementsAre("sim1-0 HEALTHY", "sim0-0 ABSENT"));
  EXPECT_TRUE(runtime_->Devices().at(1).absent);
  EXPECT_THAT(runtime_->Reset("sim0"), FailsWith("is absent"));
  EXPECT_THAT(runtime_->Load({.name = "b", .path = TinyPath(), .chips = {"sim0-0"}}),
              FailsWith("the chip is absent"));
  PlugIn("CBA");
  EXPECT_THAT(chips(), ElementsAre("sim2-0 HEALTHY", "sim1-0 HEALTHY", "sim0-0 FAILED"));

  // Draining an absent card says that it is gone for good. Its name is then free, and clean.
  PlugIn("BC");
  ASSERT_OK(Restart().Drain("sim0"));
  PlugIn("BCD");
  EXPECT_THAT(chips(), ElementsAre("sim1-0 HEALTHY", "sim2-0 HEALTHY", "sim0-0 HEALTHY"));
}

TEST_F(PersistenceTest, AModelThatIsPinnedToAnAbsentCardWaitsForThatCard) {
  PlugIn("AB");
  ASSERT_OK(Restart().Load({.name = "a", .path = TinyPath(), .chips = {"sim0-0"}}));
  PlugIn("B");
  EXPECT_THAT(Restart().Generate("a", SeededRequest(1)), FailsWith("the chip is absent"));
  PlugIn("BA");
  ExpectExactAnswer(Restart(), "a");
}

TEST_F(PersistenceTest, EachChangeIsOnDiskWhenItsCallReturnsAndATornWriteIsDropped) {
  ASSERT_OK(Restart().Load({.name = "a", .path = TinyPath()}));
  ASSERT_OK(runtime_->Load({.name = "b", .path = TinyPath()}));
  ASSERT_OK(runtime_->CreateVirtualDevice({"v", {"sim0-0"}}));
  ASSERT_OK(runtime_->SetLabels("v", {{"team", "search"}}));
  ASSERT_OK(runtime_->Cordon("sim1-1"));
  ASSERT_OK(runtime_->Unload("b"));
  const std::filesystem::path killed = CopyOfFolder();
  const std::filesystem::path damaged = CopyOfFolder();
  std::ofstream(killed / "journal.jsonl", std::ios::app) << R"({"sequence": "99", "remov)";
  std::ofstream(damaged / "journal.jsonl", std::ios::app) << "{\"sequence\": \"99\"}\n";

  options_.state_folder = killed;
  EXPECT_EQ(Restart().Models().size(), 1U);
  ExpectExactAnswer(*runtime_, "a");
  EXPECT_EQ(runtime_->VirtualDevices().at(0).labels.at("team"), "search");
  EXPECT_EQ(runtime_->Health()[3].state, ChipState::kCordoned);
  options_.state_folder = damaged;
  EXPECT_THAT(Runtime::Create(options_), FailsWith("a change before it is missing"));
}

TEST_F(PersistenceTest, WithAFullDiskItServesWhatIsStoredAndRefusesChanges) {
  ASSERT_OK(Restart().Load({.name = "a", .path = TinyPath()}));
  const Tokens expected = Undisturbed(TinyPath(), 7);
  constexpr size_t kLargestFile = 1 << 20;
  runtime_->Note(
      {.kind = "requested", .subject = "padding", .message = std::string(kLargestFile, 'x')});
  runtime_.reset();
  {
    // No file can grow past this, which is less than the state and more than the job buffers.
    rlimit limit = {};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &limit), 0);
    const rlimit small = {.rlim_cur = kLargestFile, .rlim_max = limit.rlim_max};
    ASSERT_NE(std::signal(SIGXFSZ, SIG_IGN), SIG_ERR);
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
    const absl::Cleanup restore = [&] { setrlimit(RLIMIT_FSIZE, &limit); };
    EXPECT_EQ(Must(Collect(Restart().Generate("a", SeededRequest(7)))), expected);
    EXPECT_THAT(runtime_->Cordon("sim0-0"), FailsWith("cannot save"));
    EXPECT_THAT(runtime_->Load({.name = "b", .path = TinyPath()}), FailsWith("cannot save"));
    EXPECT_EQ(CountEvents(*runtime_, "state_not_saved"), 1U);
  }
  ASSERT_OK(runtime_->Cordon("sim0-1"));
  EXPECT_EQ(Restart().Health()[0].state, ChipState::kHealthy);
  EXPECT_EQ(runtime_->Health()[1].state, ChipState::kCordoned);
  EXPECT_EQ(runtime_->Models().size(), 1U);
}

TEST_F(PersistenceTest, AReplacedFileIsRestoredFromTheCopyKeptUnderItsDigest) {
  const std::string path = NewTestFolder() / "a.calbin";
  std::filesystem::copy_file(TinyPath(), path);
  ASSERT_OK(Restart().Load({.name = "a", .path = path}));
  std::filesystem::rename(path, path + "." + runtime_->Models()[0].digest);
  std::filesystem::copy_file(TinyPath(2), path);
  ExpectExactAnswer(Restart(), "a");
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
  EXPECT_EQ(Must(ReadFile(options_.state_folder / "state-v1.json", 1 << 20)),
            Must(ReadFile("runtime/testdata/state-v1.json", 1 << 20)));
  EXPECT_EQ(Restart().Health()[3].state, ChipState::kFailed);
  EXPECT_OK(runtime_->Describe("tiny", "search"));
  // Each is checked against its own golden.
  EXPECT_OK(runtime_->Load({.name = "split", .path = "runtime/testdata/split-q4-v1.calbin"}));
  EXPECT_OK(runtime_->Load({.name = "encoder", .path = "runtime/testdata/encoder-bf16-v1.calbin"}));
}

}  // namespace
}  // namespace berth
