// What the commands that have a runtime in their own process share.

#ifndef BERTH_TOOLS_CLI_LOCAL_RUNTIME_H_
#define BERTH_TOOLS_CLI_LOCAL_RUNTIME_H_

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/runtime.h"
#include "tools/cli/command_line.h"

namespace berth::cli {

Flag AddDriverFlag(Command command, RuntimeOptions& options);
Flag AddThreadsFlag(Command command, RuntimeOptions& options);
Flag AddJobsInFlightFlag(Command command, RuntimeOptions& options);
Flag AddWeightCacheFlag(Command command, RuntimeOptions& options);

// The state folder's, or without one the user's.
std::filesystem::path WeightCacheFolder(const RuntimeOptions& options);

// A runtime for one command, which reports its chips' faults on standard error.
absl::StatusOr<std::unique_ptr<Runtime>> StartRuntime(RuntimeOptions options);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_LOCAL_RUNTIME_H_
