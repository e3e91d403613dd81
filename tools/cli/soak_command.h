// `berth bench --duration`: a soak test of models on a server.

#ifndef BERTH_TOOLS_CLI_SOAK_COMMAND_H_
#define BERTH_TOOLS_CLI_SOAK_COMMAND_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tools/cli/commands.h"

namespace berth::cli {

// Those of the arguments of `bench` that a soak test takes.
struct SoakArguments : CommonArguments {
  std::vector<std::string> models;
  uint32_t prompt_tokens = 512;
  uint32_t new_tokens = 64;
  std::optional<uint32_t> sequences;
  std::chrono::milliseconds duration{};
};

// Prints a report, and fails if the server did anything wrong.
absl::Status SoakCommand(const SoakArguments& arguments);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_SOAK_COMMAND_H_
