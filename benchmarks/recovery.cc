// recovery [SOURCE]: the time from a fault to the next token, beside the time of a load
// plus a prefill of the same 128 tokens.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "compiler/compile.h"
#include "runtime/runtime.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRounds = 7;
constexpr int kContext = 128;
constexpr int kJobsBeforeFault = 8;
constexpr auto kWatchdog = std::chrono::milliseconds(200);

double Milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

std::shared_ptr<Answer> Ask(Runtime& runtime, int prompt_tokens, uint32_t new_tokens) {
  std::vector<int32_t> prompt(prompt_tokens);
  std::iota(prompt.begin(), prompt.end(), 1000);
  return runtime
      .Generate("model", {.prompt = prompt, .max_tokens = new_tokens, .ignore_stop_tokens = true})
      .value();
}

// Counted from the last token before the fault, so it errs on the long side.
double FaultToToken(Runtime& runtime, const char* fault) {
  const uint64_t resets = runtime.Health()[0].resets;
  CHECK_OK(runtime.InjectFault("sim0-0", fault, kJobsBeforeFault));
  const std::shared_ptr<Answer> answer =
      Ask(runtime, kContext - kJobsBeforeFault, kJobsBeforeFault + 1);
  for (int i = 0; i < kJobsBeforeFault; ++i) CHECK_OK(answer->Next().status);
  const Clock::time_point last_token = Clock::now();
  CHECK_OK(answer->Next().status);
  const double gap = Milliseconds(Clock::now() - last_token);
  CHECK_GT(runtime.Health()[0].resets, resets);
  return gap;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void Measure(const std::filesystem::path& calbin, const char* driver, const char* fault) {
  const auto runtime =
      Runtime::Create({.drivers = {driver}, .watchdog = kWatchdog, .reset_budget = kRounds})
          .value();
  std::vector<double> baselines;
  std::vector<double> gaps;
  for (int round = 0; round < kRounds; ++round) {
    const Clock::time_point start = Clock::now();
    CHECK_OK(runtime->Load({.name = "model", .path = calbin, .chips = {"sim0-0"}}));
    CHECK_OK(Ask(*runtime, kContext, 1)->Next().status);
    baselines.push_back(Milliseconds(Clock::now() - start));
    gaps.push_back(FaultToToken(*runtime, fault));
    CHECK_OK(runtime->Unload("model"));
  }
  std::cout << absl::StrFormat("| `%s` | `%s` | %.0f | %.0f | %.2f |\n", fault, driver,
                               Median(gaps), Median(baselines), Median(gaps) / Median(baselines));
}

}  // namespace
}  // namespace berth

// NOLINTNEXTLINE(bugprone-exception-escape): a benchmark that fails may end abruptly.
int main(int argc, char** argv) {
  const auto calbin =
      berth::CompileCached(argc > 1 ? argv[1] : "HuggingFaceTB/SmolLM2-135M-Instruct", {});
  CHECK_OK(calbin.status());
  std::cout << "| Fault | Driver | To the next token (ms) | Load and prefill (ms) | Ratio "
               "|\n|---|---|---|---|---|\n";
  for (const char* fault : {"ccu-exception", "corrupt-output", "device-lost", "hang"})
    berth::Measure(*calbin, "sim", fault);
  berth::Measure(*calbin, "sim:isolate=true", "driver-crash");
  std::cout << "A hang includes a watchdog of " << berth::kWatchdog.count() << " ms.\n";
}
