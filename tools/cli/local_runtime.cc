#include "tools/cli/local_runtime.h"

#include <iostream>

#include "base/byte_size.h"
#include "base/host.h"

namespace berth::cli {

Flag AddDriverFlag(Command command, RuntimeOptions& options) {
  return command
      .AddRepeated("--driver", options.drivers,
                   "A driver's name or path, with options: sim:boards=2,memory=4GiB (default: sim)")
      .Label("SPEC");
}

Flag AddThreadsFlag(Command command, RuntimeOptions& options) {
  return command
      .Add("--threads", options.threads, "Host threads for the simulator (default: all cores)")
      .Between(1, 1024);
}

Flag AddJobsInFlightFlag(Command command, RuntimeOptions& options) {
  return command
      .Add("--jobs-in-flight", options.jobs_in_flight,
           "How many jobs each model may have submitted at once, if its driver allows")
      .Between(1, 2)
      .ShowDefault();
}

Flag AddWeightCacheFlag(Command command, RuntimeOptions& options) {
  return command
      .AddSizeOrZero("--weight-cache", options.weight_cache_bytes,
                     "The most disk for packed weights, which later loads map. 0 keeps none")
      .ShowDefault(FormatBytes(options.weight_cache_bytes));
}

std::filesystem::path WeightCacheFolder(const RuntimeOptions& options) {
  return (options.state_folder.empty() ? UserCacheFolder() / "berth" : options.state_folder) /
         "weights";
}

absl::StatusOr<std::unique_ptr<Runtime>> StartRuntime(RuntimeOptions options) {
  options.weight_cache_folder = WeightCacheFolder(options);
  options.probe_interval = {};
  options.on_event = [](const Event& event) {
    if (event.kind.starts_with("chip_") || event.kind == "weight_cache_trouble")
      std::cerr << "berth: " + event.subject + ": " + event.message + "\n";
  };
  return Runtime::Create(options);
}

}  // namespace berth::cli
