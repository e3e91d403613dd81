#include <semaphore.h>

#include <csignal>
#include <iostream>

#include "base/status.h"
#include "calbin/calbin.h"
#include "server/metrics.h"
#include "server/server.h"
#include "server/translation.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/tables.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

sem_t stop_requested;

// The first SIGTERM or SIGINT drains. A second one of the same kind ends the process.
void CatchStopSignals() {
  sem_init(&stop_requested, 0, 0);
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { sem_post(&stop_requested); };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads must not end the server.
}

// `argument` is NAME=SOURCE. The operator's own files need no model root.
absl::Status Preload(const std::string& argument, const CompileOptions& options, Runtime& runtime) {
  const std::string name = argument.substr(0, argument.find('='));
  BERTH_ASSIGN_OR_RETURN(const auto path, CalbinFor(argument.substr(name.size() + 1), options));
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(path));
  for (const ModelReport& model : runtime.Models()) {
    // The state folder has restored this very model, or is waiting for its chip.
    if (model.name == name && model.digest == calbin->digest() &&
        model.state != ModelState::kFailed) {
      return absl::OkStatus();
    }
  }
  std::error_code ignored;
  return runtime.Load(
      {.name = name, .path = std::filesystem::absolute(path, ignored), .replace = true});
}

}  // namespace

absl::Status ServeCommand(const Arguments& arguments) {
  Server::Options options = {.allow_faults = arguments.allow_faults};
  BERTH_ASSIGN_OR_RETURN(options.address, Address::Resolve(arguments.address));
  BERTH_ASSIGN_OR_RETURN(options.roots, ModelRoots::Create(arguments.model_roots));
  BERTH_RETURN_IF_ERROR(options.address.CheckListenable());

  RuntimeOptions runtime_options = arguments.runtime;
  runtime_options.on_event = [](const Event& event) { std::cerr << FormatEvent(ToApi(event)); };
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Runtime> runtime, Runtime::Create(runtime_options));
  for (const std::string& load : arguments.loads)
    BERTH_RETURN_IF_ERROR(Preload(load, arguments.compile, *runtime));

  Serving serving;
  std::unique_ptr<MetricsServer> metrics;
  if (!arguments.metrics.empty()) {
    BERTH_ASSIGN_OR_RETURN(metrics, MetricsServer::Start(*runtime, arguments.metrics));
    serving.set_metrics_address(metrics->address());
  }
  CatchStopSignals();
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(*runtime, options));
  serving.set_address(server->address().ToString());
  Report(arguments.json, serving,
         absl::StrCat("Serving on ", serving.address(),
                      metrics != nullptr ? ", with metrics on " + metrics->address() : "", "\n"))
      .IgnoreError();

  while (sem_wait(&stop_requested) != 0) {
  }
  std::cerr << "Draining: running requests may finish, and new ones are refused.\n";
  server->Drain(runtime_options.drain_timeout);
  return absl::OkStatus();
}

}  // namespace berth::cli
