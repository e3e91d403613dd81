// recovery [--json]: the time from a fault to the next token, beside the time of a prefill of the
// same 128 tokens. With --json, it gives each round's times, for a lost chip alone.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/host.h"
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

struct Times {
  std::vector<double> prefills;
  std::vector<double> gaps;
};

Times Measure(const std::filesystem::path& calbin, const char* driver, const char* fault) {
  const auto runtime = Runtime::Create({.drivers = {driver},
                                        .weight_cache_folder = UserCacheFolder() / "berth/weights",
                                        .watchdog = kWatchdog,
                                        // A probe's jobs would count towards the fault.
                                        .probe_interval = {},
                                        .reset_budget = kRounds})
                           .value();
  Times times;
  for (int round = 0; round < kRounds; ++round) {
    CHECK_OK(runtime->Load({.name = "model", .path = calbin, .chips = {"sim0-0"}}));
    const Clock::time_point start = Clock::now();
    CHECK_OK(Ask(*runtime, kContext, 1)->Next().status);
    times.prefills.push_back(Milliseconds(Clock::now() - start));
    times.gaps.push_back(FaultToToken(*runtime, fault));
    CHECK_OK(runtime->Unload("model"));
  }
  return times;
}

void PrintRow(const std::filesystem::path& calbin, const char* driver, const char* fault) {
  const Times times = Measure(calbin, driver, fault);
  const double gap = Median(times.gaps);
  const double prefill = Median(times.prefills);
  std::cout << absl::StrFormat("| `%s` | `%s` | %.0f | %.0f | %.2f |\n", fault, driver, gap,
                               prefill, gap / prefill);
}

}  // namespace
}  // namespace berth

// NOLINTNEXTLINE(bugprone-exception-escape): a benchmark that fails may end abruptly.
int main(int argc, char** argv) {
  const auto calbin = berth::CompileCached("HuggingFaceTB/SmolLM2-135M-Instruct", {});
  CHECK_OK(calbin.status());
  if (argc > 1 && std::string_view(argv[1]) == "--json") {
    const berth::Times times = berth::Measure(*calbin, "sim", "device-lost");
    std::cout << absl::StrFormat(R"({"gaps_ms": [%s], "prefills_ms": [%s]})",
                                 absl::StrJoin(times.gaps, ","),
                                 absl::StrJoin(times.prefills, ","));
    return 0;
  }
  std::cout << "| Fault | Driver | To the next token (ms) | Prefill (ms) | Ratio "
               "|\n|---|---|---|---|---|\n";
  for (const char* fault : {"ccu-exception", "corrupt-output", "device-lost", "hang"})
    berth::PrintRow(*calbin, "sim", fault);
  berth::PrintRow(*calbin, "sim:isolate=true", "driver-crash");
  std::cout << "A hang includes a watchdog of " << berth::kWatchdog.count() << " ms.\n";
}
