#include "tools/cli/serve_flags.h"

#include "base/byte_size.h"
#include "tools/cli/compilation.h"
#include "tools/cli/local_runtime.h"

namespace berth::cli {
namespace {

void AddPortFlags(Command serve, ServerOptions& server) {
  serve
      .AddRepeated("--listen", server.grpc_addresses,
                   "For gRPC: unix:PATH or HOST:PORT (default: the default socket)")
      .Label("ADDRESS");
  serve.Add("--http", server.http_address, "Serve the OpenAI-style API here").Label("HOST:PORT");
  serve.Add("--metrics", server.metrics_address, "Serve Prometheus metrics here")
      .Label("HOST:PORT");
}

void AddAccessFlags(Command serve, ServerOptions& server) {
  const Flag access =
      serve.Add("--access", server.access_file, "A JSON file of credentials and their roles");
  Flag certificate =
      serve.Add("--tls-cert", server.tls.certificate, "A PEM certificate for every TCP port");
  certificate.Needs(serve.Add("--tls-key", server.tls.key, "The certificate's key")
                        .Label("FILE")
                        .Needs(certificate));
  const Flag authority =
      serve.Add("--client-ca", server.tls.authority, "Verifies clients' certificates")
          .Needs(certificate)
          .Needs(access);
  // An empty path, as from an unset variable, must not leave the server open.
  for (Flag file : {access, certificate, authority}) file.NotEmpty().Label("FILE");
  serve.AddSwitch("--insecure", server.insecure,
                  "Allow ports beyond loopback without TLS or credentials");
  serve
      .AddRepeated("--model-root", server.model_roots,
                   "A folder that clients may load calbins from")
      .Label("DIR");
  serve.Add("--upload-dir", server.uploads.folder, "Take uploads, and keep them here").Label("DIR");
  serve.AddSize("--upload-limit", server.uploads.file_limit, "The most that one upload may take")
      .ShowDefault(FormatBytes(server.uploads.file_limit));
  serve
      .AddSize("--upload-quota", server.uploads.quota, "The most that one owner's uploads may take")
      .ShowDefault(FormatBytes(server.uploads.quota));
  serve.AddSeconds("--upload-timeout", server.uploads.timeout, 0.01,
                   "How long an upload may stall");
  serve
      .Add("--max-owner-requests", server.owner_limits.requests,
           "The unfinished requests that one owner may have, in all protocols together")
      .Between(1, 100'000)
      .ShowDefault();
  serve
      .Add("--access-log", server.access_log,
           "Append a line of JSON for each call and request; SIGHUP opens the file again")
      .Label("FILE");
  serve.AddSwitch("--allow-faults", server.allow_faults, "Let clients inject faults");
}

void AddRuntimeFlags(Command serve, RuntimeOptions& runtime) {
  AddDriverFlag(serve, runtime);
  AddThreadsFlag(serve, runtime);
  serve
      .Add("--state-dir", runtime.state_folder,
           "Keep models, virtual devices and cordons here across restarts")
      .Label("DIR");
  serve
      .AddSize("--history-budget", runtime.history_budget_bytes,
               "The most that the state folder's copies of replaced calbins may take")
      .ShowDefault(FormatBytes(runtime.history_budget_bytes));
  AddWeightCacheFlag(serve, runtime);
  serve.AddSwitch("--allow-native", runtime.allow_native,
                  "Load native programs, which cannot be verified");
  AddJobsInFlightFlag(serve, runtime);
  serve
      .Add("--max-requests", runtime.max_requests,
           "The unfinished requests that one model may have")
      .Between(1, 2000)
      .ShowDefault();
  serve.AddSeconds("--queue-timeout", runtime.queue_timeout, 0.01,
                   "How long a request may wait to start");
  serve.AddSeconds("--watchdog", runtime.watchdog, 0.01,
                   "How long a chip with a job may show no progress");
  serve.AddSeconds("--drain-timeout", runtime.drain_timeout, 0,
                   "How long requests may go on at an unload, drain or SIGTERM");
  serve.AddSeconds("--probe-interval", runtime.probe_interval, 0,
                   "Between probes, which run each model's golden; 0 turns all probes off");
  serve
      .Add("--probe-percent", runtime.probe_percent,
           "The share of a busy model's time for further probes")
      .BetweenReals(0, 50)
      .ShowDefault();
  serve
      .Add("--reset-budget", runtime.reset_budget, "Recoveries of a reset domain within the window")
      .ShowDefault();
  serve.AddSeconds("--reset-window", runtime.reset_window, 0, "The window of the reset budget");
}

void AddKubeletFlags(Command serve, kubelet::Options& kubelet) {
  const Flag plugin =
      serve.AddSwitch("--kubelet", kubelet.enabled, "Offer the chips to Kubernetes pods");
  serve
      .AddFunction(
          "--allocate-by",
          [&kubelet](const std::string& unit) { kubelet.allocates_domains = unit == "domain"; },
          "What a pod gets for each unit that it asks for")
      .OneOf({"chip", "domain"})
      .ShowDefault("chip")
      .Needs(plugin);
  serve.Add("--kubelet-dir", kubelet.kubelet_folder, "Where kubelet has its sockets")
      .Label("DIR")
      .ShowDefault();
}

void AddDraFlags(Command serve, dra::Options& dra) {
  const Flag plugin =
      serve.AddSwitch("--dra", dra.enabled, "Offer the chips to Kubernetes resource claims");
  serve.Add("--node-name", dra.node_name, "This node's name in Kubernetes, for --dra")
      .Label("NAME")
      .OrVariable("NODE_NAME");
  serve.Add("--api-server", dra.api_server, "Kubernetes' API server, if this is not run in a pod")
      .Label("URL")
      .Needs(plugin);
  serve.Add("--account-dir", dra.account_folder, "Where the service account's token and ca.crt are")
      .Label("DIR")
      .ShowDefault()
      .Needs(plugin);
  serve.Add("--cdi-dir", dra.cdi_folder, "Where the container runtime reads CDI files")
      .Label("DIR")
      .ShowDefault()
      .Needs(plugin);
}

}  // namespace

void AddServeFlags(Command serve, ServeArguments& arguments) {
  AddPortFlags(serve, arguments.server);
  AddAccessFlags(serve, arguments.server);
  serve.AddRepeated("--load", arguments.loads, "Load a calbin, a folder or a hub id at the start")
      .NamedValue()
      .Label("NAME=SOURCE");
  AddCompileFlags(serve, arguments.compile);
  AddRuntimeFlags(serve, arguments.runtime);
  AddKubeletFlags(serve, arguments.server.kubelet);
  AddDraFlags(serve, arguments.server.dra);
}

}  // namespace berth::cli
