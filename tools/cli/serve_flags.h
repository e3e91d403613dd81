// The flags of `berth serve`.

#ifndef BERTH_TOOLS_CLI_SERVE_FLAGS_H_
#define BERTH_TOOLS_CLI_SERVE_FLAGS_H_

#include <string>
#include <vector>

#include "compiler/compile.h"
#include "runtime/options.h"
#include "server/options.h"
#include "tools/cli/commands.h"

namespace berth::cli {

struct ServeArguments : CommonArguments {
  ServerOptions server;
  RuntimeOptions runtime;
  std::vector<std::string> loads;  // Each is NAME=SOURCE.
  CompileOptions compile;          // For those of `loads` that are not calbins.
};

void AddServeFlags(Command serve, ServeArguments& arguments);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_SERVE_FLAGS_H_
