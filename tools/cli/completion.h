#ifndef BERTH_TOOLS_CLI_COMPLETION_H_
#define BERTH_TOOLS_CLI_COMPLETION_H_

#include <string>
#include <string_view>
#include <vector>

namespace berth::cli {

// A command, as far as a shell needs to know it.
struct Grammar {
  struct Flag {
    std::string name;
    bool takes_value = false;
    std::vector<std::string> choices;  // With none, files are offered.
  };

  std::string name;
  std::vector<Flag> flags;  // They also apply to its commands.
  std::vector<Grammar> commands;
};

// For "bash" or "zsh".
std::string CompletionScript(const Grammar& berth, std::string_view shell);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_COMPLETION_H_
