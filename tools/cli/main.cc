// The `berth` command, and its exit status. commands.h lists its commands.

#include <unistd.h>

#include <algorithm>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "base/host.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

// `berth conformance` is a program of its own, which this process becomes.
absl::Status HandOverConformance(std::vector<char*> words) {
  const auto command = std::find_if(words.begin() + 1, words.end(),
                                    [](std::string_view word) { return word != "--json"; });
  if (command == words.end() || *command != std::string_view("conformance"))
    return absl::OkStatus();
  std::string name = "berth conformance";
  words.erase(command);
  words[0] = name.data();
  words.push_back(nullptr);
  const std::string program = InstallationFolder() / "bin/berth-conformance";
  execv(program.c_str(), words.data());
  return absl::ErrnoToStatus(errno, "cannot run " + Quoted(program));
}

int Main(int argc, char** argv) {
  const bool json = std::count(argv, argv + argc, std::string_view("--json")) > 0;
  if (const absl::Status status = HandOverConformance({argv, argv + argc}); !status.ok()) {
    ReportFailure(json, status);
    return kFailure;
  }
  Commands commands;
  const absl::StatusOr<bool> has_command = commands.line().Parse(argc, argv);
  if (!has_command.ok()) {
    ReportFailure(json, has_command.status());
    return kWrongUsage;
  }
  const absl::Status status = *has_command ? commands.Run() : absl::OkStatus();
  if (!status.ok()) ReportFailure(commands.common().json, status);
  return status.ok() ? 0 : kFailure;
}

}  // namespace
}  // namespace berth::cli

int main(int argc, char** argv) {
  absl::InitializeLog();
  // The libraries' own logs would only repeat Berth's errors, less clearly.
  const bool debugging = berth::EnvironmentVariable("BERTH_DEBUG").has_value();
  absl::SetStderrThreshold(debugging ? absl::LogSeverityAtLeast::kInfo
                                     : absl::LogSeverityAtLeast::kFatal);
  if (debugging) absl::SetGlobalVLogLevel(1);
  return berth::cli::Main(argc, argv);
}
