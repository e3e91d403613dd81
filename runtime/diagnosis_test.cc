// Diagnoses on a live node. tests/e2e/test_diagnose.py has each of the simulator's defects.

#include <future>

#include "base/testing.h"
#include "runtime/testing.h"

namespace berth {
namespace {

TEST(DiagnosisTest, ResetsAndRequestsAmidADiagnosisRaiseNoFalseAlarm) {
  RuntimeOptions options = TestOptions("sim:memory=4MiB");
  options.watchdog = std::chrono::seconds(30);
  const auto runtime = Must(Runtime::Create(options));
  ASSERT_OK(runtime->Load({.name = "tiny", .path = TinyPath(), .chips = {"sim0-0"}}));
  const auto diagnose = [&] { return runtime->Diagnose("sim0-0", DiagnosisLevel::kQuick); };
  for (int round = 0; round < 3; ++round) {
    auto running = std::async(std::launch::async, diagnose);
    ExpectExactAnswer(*runtime, "tiny");
    if (round > 0) ASSERT_OK(runtime->Reset("sim0-0"));
    const absl::StatusOr<Diagnosis> diagnosis = running.get();
    if (round > 0 && absl::IsAborted(diagnosis.status())) continue;
    EXPECT_OK(Must(diagnosis).cause);
  }
  ASSERT_OK(runtime->Unload("tiny"));
  for (const ChipReport& chip : runtime->Health()) EXPECT_EQ(chip.memory_used_bytes, 0U);
}

TEST(DiagnosisTest, AHungJobKeepsItsBuffersUntilTheReset) {
  const auto runtime = Must(Runtime::Create(TestOptions("sim:memory=1MiB")));
  ASSERT_OK(runtime->InjectFault("sim0-0", "hang"));
  EXPECT_EQ(Must(runtime->Diagnose("sim0-0", DiagnosisLevel::kQuick)).verdict,
            Diagnosis::Verdict::kFailed);
  AwaitUntil(*runtime, [&] { return CountEvents(*runtime, "chip_recovered") == 1; });
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, 0U);
}

}  // namespace
}  // namespace berth
