#include "tests/faults/storm.h"

#include <array>
#include <iostream>
#include <random>
#include <thread>

#include "base/testing.h"
#include "runtime/testing.h"

namespace berth {
namespace {

constexpr uint32_t kDistinctRequests = 8;

struct Kind {
  const char* name;
  bool needs_reset;
  const char* companion = nullptr;  // A fault that only strikes during a recovery.
};
constexpr std::array<Kind, 12> kKinds = {{{"ccu-exception", true},
                                          {"hang", true},
                                          {"corrupt-output", false},
                                          {"corrupt-once", false},
                                          {"device-lost", true},
                                          {"driver-crash", true},
                                          {"submit-error", false},
                                          {"slow-completion", false},
                                          {"late-completion", true},
                                          {"duplicate-completion", false},
                                          {"device-lost", true, "reset-failure"},
                                          {"device-lost", true, "allocation-failure"}}};

class Storm {
 public:
  explicit Storm(uint32_t seed)
      : seed_(seed), runtime_(Must(Runtime::Create(TestOptions("sim:boards=2,isolate=true")))) {
    for (Subject& subject : subjects_) {
      for (uint32_t i = 0; i < kDistinctRequests; ++i)
        subject.answers.push_back(Undisturbed(subject.load.path, i));
    }
    CHECK_OK(runtime_->Load(subjects_[0].load));
    CHECK_OK(runtime_->Load(subjects_[1].load));
  }

  void Run(int faults) {
    {
      std::vector<std::jthread> threads;
      for (uint32_t client = 0; client < 4; ++client) {
        threads.emplace_back([this, client](const std::stop_token& stop) {
          std::mt19937 random(seed_ * 8 + client);
          while (!stop.stop_requested()) Ask(subjects_[client % 2], random() % kDistinctRequests);
        });
      }
      threads.emplace_back([this](const std::stop_token& stop) { Operate(stop); });
      std::mt19937 random(seed_);
      for (int i = 0; i < faults && !testing::Test::HasFailure(); ++i)
        Strike(kKinds[i % kKinds.size()], random);
    }
    EXPECT_OK(runtime_->Unload(subjects_[0].load.name));
    EXPECT_OK(runtime_->Unload(subjects_[1].load.name));
    for (const ChipReport& chip : runtime_->Health()) {
      EXPECT_EQ(chip.state, ChipState::kHealthy) << chip.id << ": " << chip.reason;
      EXPECT_EQ(chip.memory_used_bytes, 0U) << chip.id;
    }
    std::cout << faults << " faults, " << Resets() << " chip resets, " << requests_ << " requests, "
              << operations_ << " loads, swaps and unloads\n";
    if (!testing::Test::HasFailure()) return;
    for (const Event& event : runtime_->EventsAfter(0))
      std::cout << event.kind << " " << event.subject << ": " << event.message << "\n";
  }

 private:
  struct Subject {
    LoadRequest load;
    std::vector<Tokens> answers;
  };

  void Ask(const Subject& subject, uint32_t request) {
    const absl::StatusOr<Tokens> tokens =
        Collect(runtime_->Generate(subject.load.name, SeededRequest(request)));
    ASSERT_OK(tokens);
    EXPECT_EQ(*tokens, subject.answers[request]);
    ++requests_;
  }

  void Operate(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (const Subject& subject : subjects_) EXPECT_OK(runtime_->Load(subject.load));
      Ask(subjects_[2], 0);
      EXPECT_OK(runtime_->Unload(subjects_[2].load.name));
      operations_ += 4;
    }
  }

  uint64_t Resets() const {
    uint64_t resets = 0;
    for (const ChipReport& chip : runtime_->Health()) resets += chip.resets;
    return resets;
  }

  // Returns once the fault has struck and all chips are well again.
  void Strike(const Kind& kind, std::mt19937& random) {
    // sim0-1 has no steady traffic.
    const size_t chip = std::array{0, 2, 3}[random() % 3];
    const uint32_t after_jobs = random() % 40;
    const uint64_t resets = Resets();
    const ChipReport before = runtime_->Health()[chip];
    if (kind.companion != nullptr) {
      ASSERT_OK(runtime_->InjectFault(before.id, kind.companion));
    }
    ASSERT_OK(runtime_->InjectFault(before.id, kind.name, after_jobs));
    AwaitUntil(*runtime_, [&] {
      const std::vector<ChipReport> chips = runtime_->Health();
      const bool struck = kind.needs_reset
                              ? Resets() > resets
                              : chips[chip].jobs_completed > before.jobs_completed + after_jobs + 8;
      return testing::Test::HasFailure() ||
             (struck && std::ranges::none_of(chips, &ChipReport::is_unhealthy));
    });
  }

  const uint32_t seed_;
  const std::unique_ptr<Runtime> runtime_;
  std::array<Subject, 3> subjects_ = {{
      {{.name = "single", .path = TinyPath(1), .chips = {"sim0-0"}, .replace = true}},
      {{.name = "split", .path = TinyPath(2, 2), .chips = {"sim1-0", "sim1-1"}, .replace = true}},
      {{.name = "visitor", .path = TinyPath(3), .chips = {"sim0-0"}}},
  }};
  std::atomic<int> requests_ = 0;
  std::atomic<int> operations_ = 0;
};

}  // namespace

void RunFaultStorm(uint32_t seed, int faults) { Storm(seed).Run(faults); }

}  // namespace berth
