#ifndef BERTH_TOOLS_CLI_COMPLETION_H_
#define BERTH_TOOLS_CLI_COMPLETION_H_

#include <string>
#include <string_view>

#include "tools/cli/grammar.h"

namespace berth::cli {

// For "bash" or "zsh". Where a flag has no list of choices, it offers files.
std::string CompletionScript(const Grammar& berth, std::string_view shell);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_COMPLETION_H_
