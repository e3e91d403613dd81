// `berth proxy`: keeps a pod's models loaded, and gives them a port.

#include <algorithm>
#include <iostream>

#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/calbin.h"
#include "runtime/requests.h"
#include "server/limits.h"
#include "server/proxy/forwarder.h"
#include "server/proxy/pod_sockets.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/compilation.h"
#include "tools/cli/daemon.h"
#include "tools/cli/load_flags.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

struct ProxyArguments : CommonArguments {
  std::vector<std::string> loads;
  std::vector<std::string> addresses;
  CompileOptions compile;
  uint32_t kv_tokens = 0;
  // Long enough for one server to drain and the next to start.
  std::chrono::milliseconds resume_timeout = std::chrono::minutes(2);
};

constexpr auto kLookInterval = std::chrono::seconds(1);

struct Wanted {
  std::string name;
  std::filesystem::path path;
  std::string digest;
};

absl::StatusOr<std::filesystem::path> PodFolder(const Endpoint& endpoint) {
  BERTH_ASSIGN_OR_RETURN(const Address server, Address::Resolve(endpoint.address));
  const std::filesystem::path socket = server.socket();
  const bool is_given = !endpoint.address.empty() || EnvironmentVariable("BERTH_ADDRESS");
  if (is_given && socket.filename() == kPodAdminSocket &&
      (!Exists(socket) || Exists(socket.parent_path() / kPodGrpcSocket)))
    return socket.parent_path();
  return absl::FailedPreconditionError(
      "a proxy needs the socket that a pod gets with its chips. Give its container a limit such "
      "as `berth.local/sim: 1`.");
}

absl::StatusOr<std::vector<Wanted>> WantedModels(const ProxyArguments& arguments) {
  std::vector<Wanted> models;
  for (const std::string& load : arguments.loads) {
    const std::string name = load.substr(0, load.find('='));
    BERTH_RETURN_IF_ERROR(CheckName("model", name));
    if (std::ranges::count(models, name, &Wanted::name) > 0)
      return Invalid("--load names ", Quoted(name), " twice");
    BERTH_ASSIGN_OR_RETURN(const auto path,
                           CalbinFor(load.substr(name.size() + 1), arguments.compile));
    BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(path));
    models.push_back({name, path, calbin->digest()});
  }
  return models;
}

// Loads those that the server lacks. A failed one is left to a reset of its chip, except at the
// start: so that restarting the container tries again.
absl::Status Provide(const ProxyArguments& arguments, std::span<const Wanted> models,
                     bool is_start) {
  Client client(arguments.endpoint);
  BERTH_ASSIGN_OR_RETURN(const v1::ListModelsResponse list, client.ListModels());
  for (const Wanted& wanted : models) {
    const auto found = std::ranges::find(list.models(), wanted.name, &v1::Model::name);
    if (found != list.models().end() &&
        (!is_start || (found->digest() == wanted.digest && found->state() != v1::Model::FAILED)))
      continue;
    BERTH_RETURN_IF_ERROR(SendCalbin(client, wanted.name, wanted.path).status());
    v1::LoadModelRequest request;
    request.set_name(wanted.name);
    request.set_path(wanted.name + ".calbin");
    request.set_kv_tokens(arguments.kv_tokens);
    request.set_replace(true);
    BERTH_ASSIGN_OR_RETURN(const v1::Model model, client.LoadModel(request));
    std::cerr << wanted.name << " is ready on " << absl::StrJoin(model.chips(), ",") << "\n";
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Forwarder>> Bind(const std::string& text,
                                                const ProxyArguments& arguments,
                                                const std::filesystem::path& folder) {
  BERTH_ASSIGN_OR_RETURN(const Address address, Address::Resolve(text));
  if (address.is_local() || arguments.endpoint.insecure)
    return Forwarder::Bind(address, folder, arguments.resume_timeout);
  return Error(absl::StatusCode::kFailedPrecondition, "cannot listen on ", address.ToString(),
               ": a proxy has no TLS and asks for no credentials. If all who can reach it may run "
               "its models, give --insecure.");
}

absl::Status ProxyCommand(const ProxyArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto folder, PodFolder(arguments.endpoint));
  std::vector<std::unique_ptr<Forwarder>> forwarders;
  Serving serving;
  for (const std::string& text : arguments.addresses) {
    BERTH_ASSIGN_OR_RETURN(forwarders.emplace_back(), Bind(text, arguments, folder));
    serving.add_addresses(forwarders.back()->address().ToString());
  }
  serving.set_address(serving.addresses(0));
  serving.set_http_address(serving.address());
  BERTH_ASSIGN_OR_RETURN(const std::vector<Wanted> models, WantedModels(arguments));

  CatchSignals();
  RaiseDescriptorLimit();
  bool has_started = false;
  absl::Status trouble;
  do {
    const absl::Status status = Provide(arguments, models, !has_started);
    // The server may be restarting. Any other failure at the start is the manifest's.
    if (!has_started && !absl::IsUnavailable(status)) BERTH_RETURN_IF_ERROR(status);
    if (std::exchange(trouble, status).code() != status.code() && !status.ok())
      std::cerr << "Waiting: " << Printable(status.message()) << "\n";
    if (has_started || !status.ok()) continue;
    for (const auto& forwarder : forwarders) BERTH_RETURN_IF_ERROR(forwarder->Start());
    has_started = true;
    Report(arguments.json, serving,
           "Serving gRPC and HTTP on " + absl::StrJoin(serving.addresses(), " and ") + "\n")
        .IgnoreError();
  } while (AwaitSignal(kLookInterval) != Signal::kStop);

  std::cerr << "Draining: running requests may finish, and new ones are refused.\n";
  Client client(arguments.endpoint);
  for (const Wanted& wanted : models) {
    v1::UnloadModelRequest request;
    request.set_name(wanted.name);
    // The server unloads it anyway when the pod is gone.
    client.UnloadModel(request).IgnoreError();
  }
  for (const auto& forwarder : forwarders) forwarder->AwaitQuiet(kClosingTime);
  return absl::OkStatus();
}

}  // namespace

void AddProxyCommand(Commands& commands) {
  auto [command, arguments] = commands.Add(
      "proxy", "In a pod: load models onto its chips, and give them a port", ProxyCommand);
  command.AddRepeated("--load", arguments.loads, "A calbin, a folder or a hub id")
      .NamedValue()
      .Label("NAME=SOURCE")
      .Required();
  command
      .AddRepeated("--listen", arguments.addresses,
                   "For both gRPC and HTTP. Beyond loopback, it needs --insecure")
      .Label("HOST:PORT")
      .Required();
  AddCompileFlags(command, arguments.compile);
  AddPartitionFlags(command, arguments.compile);
  AddKvTokensFlag(command, arguments.kv_tokens);
  command.AddSeconds("--resume-timeout", arguments.resume_timeout, 0,
                     "How long a request waits for the next server if its own goes");
}

}  // namespace berth::cli
