#include "tests/faults/storm.h"

#include <array>
#include <iostream>
#include <list>
#include <random>
#include <thread>

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "runtime/testing.h"

namespace berth {
namespace {

constexpr uint32_t kDistinctRequests = 8;
constexpr int kBystanderBoard = 2;
constexpr int kPacedBoard = 3;

struct Kind {
  const char* name;
  bool needs_reset;
  const char* companion = nullptr;  // A fault that only strikes during a recovery.
};
// A crash comes last, because it takes the faults that are armed on its board with it.
constexpr std::array<Kind, 12> kKinds = {{{"ccu-exception", true},
                                          {"hang", true},
                                          {"corrupt-output", true},
                                          {"corrupt-once", false},
                                          {"device-lost", true},
                                          {"submit-error", false},
                                          {"slow-completion", false},
                                          {"late-completion", true},
                                          {"duplicate-completion", false},
                                          {"device-lost", true, "reset-failure"},
                                          {"device-lost", true, "allocation-failure"},
                                          {"driver-crash", true}}};

// A sanitizer's arithmetic is slower than the paced chips, and then a helper gains nothing.
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

// The last board is paced, so that its helper is worth using whatever the host is doing.
RuntimeOptions StormOptions() {
  const std::filesystem::path profile = NewTestFolder() / "slow.json";
  CHECK_OK(WriteFile(profile, R"({"tops": 0.004})"));
  RuntimeOptions options = TestOptions("sim:boards=3,isolate=true");
  options.drivers.push_back("sim:isolate=true,pace=1,reset_ms=0,profile=" + profile.native());
  options.calm_period = std::chrono::milliseconds(100);
  return options;
}

struct Subject {
  // Only a long prompt is shared with a helper.
  GenerateRequest Request(uint32_t number) const {
    if (load.assist_chip.empty()) return SeededRequest(number);
    GenerateRequest request = SeededRequest(number, /*new_tokens=*/3);
    std::get<Tokens>(request.prompt).resize(230, 1);
    return request;
  }

  int board = 0;
  LoadRequest load;
  std::vector<Tokens> answers;
  std::atomic<int> requests = 0;
};

class Storm {
 public:
  explicit Storm(uint32_t seed) : seed_(seed), runtime_(Must(Runtime::Create(StormOptions()))) {
    const std::string shape = absl::StrCat(R"("max_position_embeddings": 320, "hidden_size": 48,
        "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 3, "vocab_size": )",
                                           kTinyVocabularySize);
    const auto experts = RandomCalbin(R"({"model_type": "qwen3_moe", "intermediate_size": 64,
        "moe_intermediate_size": 32, "num_experts": 8, "num_experts_per_tok": 2, )" +
                                          shape + "}",
                                      {.weights = "f32", .batches = {1, 4}});
    const auto assisted =
        RandomCalbin(R"({"model_type": "llama", "intermediate_size": 600, )" + shape + "}",
                     {.weights = "f32", .batches = {1}, .assist = true});
    // Half of the experts fit.
    constexpr uint64_t kBudget = 8 * 3 * 48 * 32 * sizeof(float);
    Add(0, {.name = "single", .path = TinyPath(1), .chips = {"sim0-0"}});
    Add(0,
        {.name = "budgeted", .path = experts, .chips = {"sim0-1"}, .expert_budget_bytes = kBudget});
    for (size_t i = 0; const std::string_view kind : kStateKinds)
      Add(0, {.name = std::string(kind),
              .path = TinyPathWith(kind),
              .chips = {absl::StrCat("sim0-", i++ % 2)}});
    Add(1, {.name = "split", .path = TinyPath(2, 2), .chips = {"sim1-0", "sim1-1"}});
    Add(kBystanderBoard, {.name = "bystander", .path = TinyPath(3), .chips = {"sim2-0"}});
    Add(kPacedBoard,
        {.name = "assisted", .path = assisted, .chips = {"sim3-0"}, .assist_chip = "sim3-1"});
  }

  void Run(int faults) {
    // The load times the helper, which a busy host can spoil.
    for (int attempt = 0; !UsesHelper() && !kIsSanitized && attempt < 10; ++attempt)
      ASSERT_OK(runtime_->Load(subjects_.back().load));
    uses_helper_ = UsesHelper();
    ASSERT_TRUE(uses_helper_ || kIsSanitized);
    if (!uses_helper_) std::cout << "LEFT OUT under a sanitizer: faults on the helper's chip\n";
    const uint64_t bystander = Must(runtime_->Model("bystander")).generation;
    Rage(faults);
    EXPECT_EQ(Must(runtime_->Model("bystander")).generation, bystander);
    EXPECT_EQ(Must(runtime_->Model("bystander")).counters.failed_jobs, 0U);
    EXPECT_EQ(Must(runtime_->Model("assisted")).assist.chunks > 0, uses_helper_);
    for (const Subject& subject : subjects_) {
      std::cout << subject.load.name << ": " << subject.requests << " exact answers\n";
      EXPECT_OK(runtime_->Unload(subject.load.name));
    }
    uint64_t resets = 0;
    for (const ChipReport& chip : runtime_->Health()) {
      EXPECT_NE(chip.state, ChipState::kFailed) << chip.id << ": " << chip.reason;
      EXPECT_EQ(chip.memory_used_bytes, 0U) << chip.id;
      resets += chip.resets;
    }
    std::cout << faults_ << " faults, at most " << most_at_once_ << " at once, " << resets
              << " chip resets, " << operations_ << " loads, swaps and unloads\n";
    if (!testing::Test::HasFailure()) return;
    for (const Event& event : runtime_->EventsAfter(0))
      std::cout << event.kind << " " << event.subject << ": " << event.message << "\n";
  }

 private:
  bool UsesHelper() const { return Must(runtime_->Model("assisted")).assist.percent > 0; }

  // The split model's second chip has no output to corrupt, and an idle helper has no job.
  bool CanStrike(const Kind& kind, size_t chip) const {
    if (chip == 2 * kPacedBoard + 1) return uses_helper_;
    return chip != 3 || !std::string_view(kind.name).starts_with("corrupt");
  }

  void Add(int board, LoadRequest load) {
    Subject& subject = subjects_.emplace_back();
    subject.board = board;
    subject.load = std::move(load);
    subject.load.replace = true;
    // With no budget, no helper and no fault.
    const auto solo = Must(Runtime::Create(TestOptions()));
    CHECK_OK(solo->Load({.name = "solo", .path = subject.load.path}));
    for (uint32_t i = 0; i < kDistinctRequests; ++i)
      subject.answers.push_back(Must(Collect(solo->Generate("solo", subject.Request(i)))));
    CHECK_OK(runtime_->Load(subject.load));
  }

  void Rage(int faults) {
    std::vector<std::jthread> traffic;
    for (Subject& subject : subjects_) {
      for (int client = 0; client < (subject.board < kBystanderBoard ? 2 : 1); ++client) {
        const uint32_t seed = seed_ * 64 + traffic.size();
        traffic.emplace_back([this, &subject, seed](const std::stop_token& stop) {
          std::mt19937 random(seed);
          while (!stop.stop_requested() && !testing::Test::HasFailure()) Ask(subject, random);
        });
      }
    }
    traffic.emplace_back([this](const std::stop_token& stop) { Operate(stop); });
    std::vector<std::jthread> strikers;
    for (const int board : {0, 1, kPacedBoard}) {
      strikers.emplace_back([this, board, faults] {
        std::mt19937 random(seed_ * 8 + board);
        // Each board starts at another kind, so that even a short storm has them all.
        for (size_t turn = 4 * std::min(board, 2);
             faults_ < faults && !testing::Test::HasFailure();)
          Strike(board, kKinds[turn++ % kKinds.size()], random);
      });
    }
  }

  void Ask(Subject& subject, std::mt19937& random) {
    const uint32_t number = random() % kDistinctRequests;
    GenerateRequest request = subject.Request(number);
    // Half of the requests find no prefix to reuse.
    if (random() % 2 == 0 || subject.board == kPacedBoard) request.owner = absl::StrCat(random());
    const absl::StatusOr<Tokens> tokens = Collect(runtime_->Generate(subject.load.name, request));
    ASSERT_OK(tokens) << subject.load.name;
    EXPECT_EQ(*tokens, subject.answers[number]) << subject.load.name;
    ++subject.requests;
  }

  void Operate(const std::stop_token& stop) {
    while (!stop.stop_requested() && !testing::Test::HasFailure()) {
      for (const Subject& subject : subjects_) {
        if (subject.board >= kBystanderBoard) continue;
        EXPECT_OK(runtime_->Load(subject.load));
        ++operations_;
      }
      EXPECT_OK(runtime_->Load({.name = "visitor", .path = TinyPath(3), .chips = {"sim0-0"}}));
      EXPECT_OK(runtime_->Unload("visitor"));
      operations_ += 2;
    }
  }

  struct Armed {
    size_t chip = 0;
    ChipReport before;
    uint32_t after_jobs = 0;
    bool needs_reset = false;
  };

  Armed Arm(size_t chip, const Kind& kind, std::mt19937& random) {
    const Armed armed = {chip, runtime_->Health()[chip],
                         static_cast<uint32_t>(1 + random() % (chip / 2 == kPacedBoard ? 6 : 40)),
                         kind.needs_reset};
    for (const char* name : {kind.companion, kind.name}) {
      if (name == nullptr) continue;
      // An earlier fault that strikes late may have just taken the chip or its worker.
      const uint32_t after_jobs = name == kind.name ? armed.after_jobs : 0;
      AwaitUntil(*runtime_,
                 [&] { return runtime_->InjectFault(armed.before.id, name, after_jobs).ok(); });
      ++faults_;
    }
    return armed;
  }

  // Returns once the faults have struck, the board is well, and each of its models has answered.
  void Strike(int board, const Kind& kind, std::mt19937& random) {
    size_t chip = 2 * board + random() % 2;
    if (!CanStrike(kind, chip)) chip ^= 1;
    std::vector<Armed> armed = {Arm(chip, kind, random)};
    const Kind& second = kKinds[random() % (kKinds.size() - 1)];
    if (&kind != &kKinds.back() && random() % 2 == 0 && CanStrike(second, chip ^ 1))
      armed.push_back(Arm(chip ^ 1, second, random));
    const int at_once = at_once_ += static_cast<int>(armed.size());
    if (at_once > most_at_once_) most_at_once_ = at_once;
    AwaitUntil(*runtime_, [&] {
      const std::vector<ChipReport> chips = runtime_->Health();
      const auto is_over = [&](const Armed& fault) {
        const ChipReport& now = chips[fault.chip];
        // One that needs a reset may be spent on a job that the other chip's fault has just ended.
        const uint64_t margin = fault.needs_reset ? 100 : 2;
        const bool has_struck =
            now.resets > fault.before.resets ||
            now.jobs_completed > fault.before.jobs_completed + fault.after_jobs + margin;
        return has_struck && !now.is_unhealthy() && !chips[fault.chip ^ 1].is_unhealthy();
      };
      return testing::Test::HasFailure() || std::ranges::all_of(armed, is_over);
    });
    if (testing::Test::HasFailure()) {
      for (const Armed& fault : armed) {
        const ChipReport now = runtime_->Health()[fault.chip];
        std::cout << now.id << " is " << NameOf(now.state) << ": " << now.reason << "\n";
      }
    }
    at_once_ -= static_cast<int>(armed.size());
    // A request that meets five faults with no token between is failed by design.
    for (const Subject& subject : subjects_) {
      const int enough = subject.board == board ? subject.requests + 1 : 0;
      AwaitUntil(*runtime_,
                 [&] { return testing::Test::HasFailure() || subject.requests >= enough; });
    }
  }

  const uint32_t seed_;
  const std::unique_ptr<Runtime> runtime_;
  std::list<Subject> subjects_;
  bool uses_helper_ = false;
  std::atomic<int> faults_ = 0;
  std::atomic<int> at_once_ = 0;
  std::atomic<int> most_at_once_ = 0;
  std::atomic<int> operations_ = 0;
};

}  // namespace

void RunFaultStorm(uint32_t seed, int faults) { Storm(seed).Run(faults); }

}  // namespace berth
