#include "tests/conformance/run_case.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/mapping.h"
#include "base/posix.h"
#include "tests/conformance/rig.h"

namespace berth::conformance {
namespace {

using Clock = std::chrono::steady_clock;

// A process that is stuck in the kernel may never go.
constexpr auto kKillPatience = std::chrono::seconds(5);

// In memory that both processes see.
struct Shared {
  Progress progress;
  std::atomic<bool> has_outcome = false;
  Result::Outcome outcome = Result::FAILED;
  std::array<char, 8> rule{};
  std::array<char, 2048> message{};
};

// One line, without GoogleTest's own words and source locations.
std::string Plain(std::string_view summary) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(absl::StripPrefix(summary, "Failed\n"), "\nGoogle Test trace:\n");
  std::string text(absl::StripTrailingAsciiWhitespace(parts.first));
  for (const std::string_view line : absl::StrSplit(parts.second, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&text, ", ", line.substr(line.find(": ") + 2));
  }
  return text;
}

// Ends the process at the first failure or skip, or else at the end of the test.
class Listener final : public testing::EmptyTestEventListener {
 public:
  explicit Listener(Shared& shared) : shared_(shared) {}

  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (part.passed()) return;
    SetText(shared_.rule, CitedRule());
    SetText(shared_.message, Plain(part.summary()));
    End(part.skipped() ? Result::UNSUPPORTED : Result::FAILED);
  }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { End(Result::PASSED); }

 private:
  void End(Result::Outcome outcome) {
    shared_.outcome = outcome;
    shared_.has_outcome = true;
    (void)std::fflush(nullptr);
    _exit(0);
  }

  Shared& shared_;
};

class CaseTest : public testing::Test {
 public:
  explicit CaseTest(std::function<void()> body) : body_(std::move(body)) {}
  void TestBody() override { body_(); }

 private:
  std::function<void()> body_;
};

[[noreturn]] void RunInChild(const Case& one, const Subject& subject, Shared& shared) {
  DieWithParent();
  dup2(STDERR_FILENO, STDOUT_FILENO);  // What a driver prints is no part of the report.
  // These are meant for some test that has started the suite.
  for (const char* name : {"TEST_PREMATURE_EXIT_FILE", "GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX"})
    unsetenv(name);
  GTEST_FLAG_SET(filter, "*");
  GTEST_FLAG_SET(output, "");
  testing::InitGoogleTest();
  testing::RegisterTest(one.suite.c_str(), one.name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                        [&] {
                          return new CaseTest([&] {
                            Rig rig(subject, shared.progress);
                            one.body(rig);
                            rig.Finish();
                          });
                        });
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Listener(shared));
  _exit(RUN_ALL_TESTS());
}

std::optional<int> AwaitExit(pid_t child, Clock::duration patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) != child) {
    if (Clock::now() > deadline) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return status;
}

std::string DescribeDeath(std::optional<int> status, const Subject& subject, const char* call) {
  const std::string place = call != nullptr ? absl::StrCat(", in ", call, "()") : "";
  if (!status)
    return absl::StrCat("the driver hung: the case was killed after ", subject.timeout.count(),
                        " s", place);
  if (WIFSIGNALED(*status))
    return absl::StrCat("the driver crashed: ", strsignal(WTERMSIG(*status)), place);
  return absl::StrCat("the driver ended the process with status ", WEXITSTATUS(*status), place);
}

}  // namespace

Result RunCase(const Case& one, const Subject& subject, std::string& description) {
  const Mapping mapping = Mapping::Shareable(sizeof(Shared)).value();
  Shared& shared = *new (mapping.bytes().data()) Shared;
  const Clock::time_point start = Clock::now();
  (void)std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, there is no status to wait for.
  (void)std::fflush(nullptr);
  const pid_t child = fork();
  PCHECK(child >= 0);
  if (child == 0) RunInChild(one, subject, shared);
  const std::optional<int> status = AwaitExit(child, subject.timeout);
  if (!status) {
    kill(child, SIGKILL);
    AwaitExit(child, kKillPatience);
  }

  Result result;
  result.set_name(one.full_name());
  result.set_profile(one.profile());
  result.set_seconds(std::chrono::duration<double>(Clock::now() - start).count());
  result.set_jobs(shared.progress.jobs);
  result.set_refused_commands(shared.progress.refused_commands);
  if (shared.progress.description[0] != '\0') description = GetText(shared.progress.description);
  if (shared.has_outcome) {
    result.set_outcome(shared.outcome);
    result.set_rule(shared.rule[0] != '\0' ? GetText(shared.rule) : one.rule);
    result.set_message(GetText(shared.message));
  } else {
    result.set_rule("A9");
    result.set_message(DescribeDeath(status, subject, shared.progress.call));
  }
  return result;
}

}  // namespace berth::conformance
