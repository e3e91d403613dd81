#ifdef __linux__
#include <malloc.h>
#endif

#include <csignal>
#include <iostream>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "calbin/calbin.h"
#include "server/server.h"
#include "server/translation.h"
#include "tools/cli/commands.h"
#include "tools/cli/compilation.h"
#include "tools/cli/daemon.h"
#include "tools/cli/local_runtime.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/serve_flags.h"
#include "tools/cli/tables.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

// Loads run on any of many threads. By default glibc keeps an arena for each, and keeps in
// it the most that a load ever took, so the server would grow with every swap.
void BoundTheHeap() {
#ifdef __linux__
  mallopt(M_ARENA_MAX, 2);
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
}

void Announce(const Server& server, const ServeArguments& arguments) {
  Serving serving;
  for (const Address& address : server.grpc_addresses()) serving.add_addresses(address.ToString());
  serving.set_address(serving.addresses(0));
  std::string text = "Serving on " + absl::StrJoin(serving.addresses(), " and ");
  const std::string_view scheme = arguments.server.tls.certificate.empty() ? "http://" : "https://";
  if (server.http_address()) {
    serving.set_http_address(server.http_address()->ToString());
    absl::StrAppend(&text, ", with the OpenAI-style API at ", scheme, serving.http_address(),
                    "/v1");
  }
  if (server.metrics_address()) {
    serving.set_metrics_address(server.metrics_address()->ToString());
    absl::StrAppend(&text, ", with metrics at ", scheme, serving.metrics_address(), "/metrics");
  }
  Report(arguments.json, serving, text + "\n").IgnoreError();
}

// Pods outlive the server, and bring their own models.
void ProvideForPods(std::filesystem::path& state_folder, ServerOptions& options) {
  std::error_code ignored;
  state_folder =
      std::filesystem::absolute(state_folder.empty() ? "/var/lib/berth" : state_folder, ignored);
  options.kubelet.pods_folder = state_folder / "pods";
  options.dra.claims_folder = state_folder / "claims";
  options.dra.kubelet_folder = std::filesystem::absolute(options.kubelet.kubelet_folder, ignored);
  if (options.uploads.folder.empty()) options.uploads.folder = state_folder / "uploads";
}

// `argument` is NAME=SOURCE. The operator's own files need no model root.
absl::Status Preload(const std::string& argument, const CompileOptions& options, Runtime& runtime) {
  const std::string name = argument.substr(0, argument.find('='));
  BERTH_ASSIGN_OR_RETURN(const auto path, CalbinFor(argument.substr(name.size() + 1), options));
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(path));
  // The state folder is restoring this very model, or is waiting for its chip.
  const absl::StatusOr<ModelReport> model = runtime.Model(name);
  if (model.ok() && model->digest == calbin->digest() && model->state != ModelState::kFailed &&
      model->path == std::filesystem::absolute(path))
    return absl::OkStatus();
  // It must not take a stored model's room.
  BERTH_RETURN_IF_ERROR(runtime.AwaitStoredModels());
  if (const auto restored = runtime.Model(name); restored.ok() &&
                                                 restored->digest == calbin->digest() &&
                                                 restored->state != ModelState::kFailed)
    return absl::OkStatus();
  std::error_code ignored;
  return runtime.Load(
      {.name = name, .path = std::filesystem::absolute(path, ignored), .replace = true});
}

void Reload(const ServerOptions& options, Server& server, Runtime& runtime) {
  const auto note = [&](std::string kind, std::string_view message) {
    runtime.Note({.kind = std::move(kind), .subject = "server", .message = std::string(message)});
  };
  if (server.access_log() != nullptr) {
    if (const absl::Status status = server.access_log()->Reopen(); !status.ok())
      note("access_log_failed", status.message());
  }
  if (options.access_file.empty()) return;
  const absl::Status status = server.ReloadCredentials();
  status.ok() ? note("access_reloaded", "the access file was read again")
              : note("access_not_reloaded", status.message());
}

absl::Status ServeCommand(const ServeArguments& arguments) {
  BoundTheHeap();
  RaiseDescriptorLimit();
  // Until the stored models are back, SIGTERM ends the process at once, and SIGHUP must not.
  (void)std::signal(SIGHUP, SIG_IGN);
  (void)std::signal(SIGPIPE, SIG_IGN);
  ServerOptions options = arguments.server;
  if (options.grpc_addresses.empty()) options.grpc_addresses = {arguments.endpoint.address};
  RuntimeOptions runtime_options = arguments.runtime;
  if (options.kubelet.enabled || options.dra.enabled)
    ProvideForPods(runtime_options.state_folder, options);
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Prepare(options));

  runtime_options.weight_cache_folder = WeightCacheFolder(runtime_options);
  runtime_options.awaits_stored_models = false;
  runtime_options.on_event = [](const Event& event) { std::cerr << FormatEvent(ToApi(event)); };
  if (AccessLog* log = server->access_log())
    runtime_options.on_request = [log](const RequestHistory& request) { log->Add(request); };
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Runtime> runtime, Runtime::Create(runtime_options));
  for (const std::string& load : arguments.loads)
    BERTH_RETURN_IF_ERROR(Preload(load, arguments.compile, *runtime));

  BERTH_RETURN_IF_ERROR(server->Start(*runtime));
  runtime->AwaitStoredModels().IgnoreError();
  CatchSignals();
  Announce(*server, arguments);

  NotifyReady();

  for (Signal signal{}; signal != Signal::kStop; signal = AwaitSignal(std::chrono::hours(1))) {
    if (signal == Signal::kReload) Reload(options, *server, *runtime);
  }
  std::cerr << "Draining: running requests may finish, and new ones are refused.\n";
  server->Drain(runtime_options.drain_timeout);
  return absl::OkStatus();
}

}  // namespace

void AddServeCommand(Commands& commands) {
  auto [command, arguments] = commands.Add("serve", "Serve this node's chips", ServeCommand);
  AddServeFlags(command, arguments);
}

}  // namespace berth::cli
