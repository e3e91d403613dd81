// Flags of the commands that load a model, here or on a server.

#ifndef BERTH_TOOLS_CLI_LOAD_FLAGS_H_
#define BERTH_TOOLS_CLI_LOAD_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/control/wanted.h"
#include "tools/cli/command_line.h"

namespace berth::cli {

inline Flag AddKvTokensFlag(Command command, uint32_t& tokens) {
  return command
      .Add("--kv-tokens", tokens,
           "KV cache for all of the model's sequences (default: one full context)")
      .Between(1, UINT32_MAX);
}

inline Flag AddExpertBudgetFlag(Command command, uint64_t& bytes) {
  return command.AddSize(
      "--expert-budget", bytes,
      "The most that the model's experts may take of the chip; the rest are read when chosen");
}

inline Flag AddSpeculateFlag(Command command, std::optional<uint32_t>& tokens) {
  return command
      .Add("--speculate", tokens,
           "Check up to this many tokens in a step, drafted from the request's own text. The "
           "answers stay the same")
      .Between(0, kMaxDrafts);
}

inline Flag AddAssistFlag(Command command, std::string& chip) {
  return command.Add("--assist", chip, "A chip of any driver that helps with long prompts")
      .Utf8()
      .Label("CHIP");
}

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_LOAD_FLAGS_H_
