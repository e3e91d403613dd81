// isolation: how much one board's trouble costs another, and how much a full node costs a load. The
// chips are paced, so their times are modelled. Each figure is a ratio to the same thing on an
// undisturbed node, measured in turn with it.

#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <iostream>

#include "absl/strings/str_format.h"
#include "base/testing.h"
#include "driver_shim/test_workers.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Samples = std::vector<double>;

constexpr int kRounds = 9;
constexpr int kBoards = 8;

double Milliseconds(const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double Median(Samples samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

void PrintRow(std::string_view what, const Samples& disturbed, const Samples& alone,
              double target) {
  std::cout << absl::StrFormat("| %s | %.3f | %.3f | %.2f | %.1f |\n", what, Median(disturbed),
                               Median(alone), Median(disturbed) / Median(alone), target);
}

std::string ChipOf(int board) { return absl::StrCat("sim", board, "-0"); }

// Boards of one chip, each in a worker, with a model on each. A reset takes 50 ms, and the model's
// weights about as long to copy. Nothing times out.
std::unique_ptr<Runtime> PacedNode(int boards) {
  const std::filesystem::path profile = NewTestFolder() / "profile.json";
  CHECK_OK(WriteFile(profile, R"({"tops": 0.01, "host_link_gb_per_s": 0.004})"));
  RuntimeOptions options =
      TestOptions(absl::StrCat("sim:chips=1,isolate=true,pace=1,reset_ms=50,boards=", boards,
                               ",profile=", profile.native()));
  options.watchdog = options.reset_timeout = 1h;
  auto runtime = Must(Runtime::Create(options));
  for (int board = 0; board < boards; ++board)
    CHECK_OK(runtime->Load({.name = ChipOf(board), .path = TinyPath(), .chips = {ChipOf(board)}}));
  return runtime;
}

// From losing the first boards to the next token on all of them.
double Recovery(Runtime& runtime, int boards) {
  const double time = Milliseconds([&] {
    for (int board = 0; board < boards; ++board)
      CHECK_OK(runtime.InjectFault(ChipOf(board), "device-lost"));
    std::vector<std::shared_ptr<Answer>> answers;
    for (int board = 0; board < boards; ++board)
      answers.push_back(Must(runtime.Generate(ChipOf(board), SeededRequest(7, /*new_tokens=*/1))));
    for (const std::shared_ptr<Answer>& answer : answers) CHECK_OK(Collect(answer).status());
  });
  for (int board = 0; board < boards; ++board) AwaitState(runtime, board, ChipState::kHealthy);
  return time;
}

// Calls come a millisecond apart, as a monitoring system's would, and not back to back.
void SampleHealth(const Runtime& runtime, Samples& samples, const std::function<bool()>& goes_on) {
  while (goes_on()) {
    samples.push_back(Milliseconds([&] { runtime.Health(); }));
    std::this_thread::sleep_for(1ms);
  }
}

void SampleHealth(const Runtime& runtime, Samples& samples) {
  SampleHealth(runtime, samples, [count = 0]() mutable { return ++count <= 30; });
}

// Starts a load on board 1 that meets `fault`, and leaves it to go on.
void StartLoad(Runtime& runtime, const char* fault, ModelState stuck_in) {
  CHECK_OK(runtime.InjectFault("sim1-0", fault));
  runtime
      .Load({.name = "new", .path = TinyPath(2), .chips = {"sim1-0"}}, {.deadline = Clock::now()})
      .IgnoreError();
  AwaitState(runtime, "new", stuck_in);
}

void CompareWith(std::string_view trouble, const std::function<void(Runtime&)>& disturb) {
  Samples alone;
  Samples beside;
  Samples idle_health;
  Samples health;
  for (int round = 0; round < kRounds; ++round) {
    const auto runtime = PacedNode(2);
    SampleHealth(*runtime, idle_health);
    alone.push_back(Recovery(*runtime, 1));
    disturb(*runtime);
    beside.push_back(Recovery(*runtime, 1));
    SampleHealth(*runtime, health);
    for (const pid_t worker : WorkerIds()) kill(worker, SIGCONT);
  }
  PrintRow(absl::StrCat("Recovery while another board is ", trouble), beside, alone, 1.2);
  PrintRow("`health` meanwhile", health, idle_health, 2);
}

TEST(Isolation, Benchmark) {
  std::cout << "| Measure | Disturbed (ms) | Undisturbed (ms) | Ratio | Target |\n"
               "|---|---|---|---|---|\n";
  CompareWith("loading",
              [](Runtime& node) { StartLoad(node, "slow-load", ModelState::kConfiguring); });
  CompareWith("hung", [](Runtime& node) { StartLoad(node, "hang", ModelState::kWarming); });
  CompareWith("frozen", [](Runtime&) { Freeze(WorkerIds().at(1)); });
  CompareWith("stuck in a reset", [](Runtime& node) {
    CHECK_OK(node.InjectFault("sim1-0", "reset-hang"));
    CHECK_OK(node.InjectFault("sim1-0", "device-lost"));
    AwaitState(node, 1, ChipState::kRecovering);
  });

  const auto runtime = PacedNode(kBoards);
  Samples one;
  Samples all;
  Samples idle_health;
  Samples health;
  for (int round = 0; round < kRounds; ++round) {
    one.push_back(Recovery(*runtime, 1));
    all.push_back(Recovery(*runtime, kBoards));
    SampleHealth(*runtime, idle_health);
    auto recovery = std::async(std::launch::async, Recovery, std::ref(*runtime), kBoards);
    SampleHealth(*runtime, health,
                 [&] { return recovery.wait_for(0s) != std::future_status::ready; });
  }
  PrintRow("Eight domains lost together, against one", all, one, 1.5);
  PrintRow("`health` meanwhile", health, idle_health, 2);
}

// The late loads take turns with the first loads of a second node, so that both meet the same host.
TEST(Isolation, TheThousandthLoad) {
  constexpr int kModels = 1000;
  constexpr int kSamples = 41;
  rlimit files = {};
  CHECK_EQ(getrlimit(RLIMIT_NOFILE, &files), 0);
  files.rlim_cur = files.rlim_max;
  CHECK_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);
  const auto stored_node = [] {
    RuntimeOptions options = TestOptions();
    options.state_folder = NewTestFolder();
    return Must(Runtime::Create(options));
  };
  const auto load = [path = TinyPath()](Runtime& runtime, int number) {
    return Milliseconds(
        [&] { CHECK_OK(runtime.Load({.name = absl::StrCat("m", number), .path = path})); });
  };
  const auto full = stored_node();
  const auto empty = stored_node();
  Samples late;
  Samples early;
  for (int number = 0; number < kModels + kSamples; ++number) {
    const double time = load(*full, number);
    if (number < kModels) continue;
    late.push_back(time);
    early.push_back(load(*empty, number));
  }
  PrintRow("A load beside 1,000 models, against the first ones", late, early, 1.5);
}

}  // namespace
}  // namespace berth
