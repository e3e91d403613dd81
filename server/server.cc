#include "server/server.h"

#include <sys/stat.h>

#include "base/status.h"
#include "base/utf8.h"
#include "server/http/openai.h"
#include "server/limits.h"
#include "server/metrics.h"
#include "server/service.h"

namespace berth {
namespace {

http::Route MetricsRoute(const CallLog& calls) {
  return {http::Route::kGet, "/metrics",
          [&calls](const http::Request& call) -> absl::StatusOr<http::Response> {
            BERTH_ASSIGN_OR_RETURN(const Runtime* runtime, call.session.WholeNode());
            return http::Response{FormatMetrics(*runtime, calls),
                                  "text/plain; version=0.0.4; charset=utf-8"};
          }};
}

}  // namespace

Server::Server(ServerOptions options) : options_(std::move(options)) {}

Server::~Server() = default;

absl::StatusOr<std::unique_ptr<Server>> Server::Prepare(const ServerOptions& options) {
  std::unique_ptr<Server> server(new Server(options));
  BERTH_RETURN_IF_ERROR(server->ResolveAddresses());
  if (options.kubelet.enabled) BERTH_RETURN_IF_ERROR(kubelet::CheckOptions(options.kubelet));
  if (options.dra.enabled) BERTH_RETURN_IF_ERROR(dra::CheckOptions(options.dra));
  if (!options.tls.certificate.empty()) BERTH_RETURN_IF_ERROR(options.tls.CheckForServer());
  if (!options.access_file.empty()) {
    BERTH_ASSIGN_OR_RETURN(server->credentials_, server->ReadCredentials());
  }
  if (!options.access_log.empty()) {
    BERTH_ASSIGN_OR_RETURN(server->access_log_, AccessLog::Open(options.access_log));
  }
  BERTH_ASSIGN_OR_RETURN(server->roots_, ModelRoots::Create(options.model_roots));
  if (options.uploads.folder.empty()) return server;
  BERTH_ASSIGN_OR_RETURN(server->uploads_, Uploads::Open(options.uploads));
  if (server->roots_.Overlaps(server->uploads_->folder())) {
    return Invalid(
        "--upload-dir must be apart from every --model-root, or one owner could load another's "
        "uploads");
  }
  return server;
}

absl::Status Server::ResolveAddresses() {
  const auto resolve = [&](const std::string& text, bool is_http) -> absl::StatusOr<Address> {
    BERTH_ASSIGN_OR_RETURN(Address address, Address::Resolve(text));
    if (is_http && address.is_socket())
      return Invalid("HTTP is served on HOST:PORT, not on ", address.ToString());
    BERTH_RETURN_IF_ERROR(address.CheckListenable());
    if (address.is_local() || options_.insecure ||
        (!options_.tls.certificate.empty() && !options_.access_file.empty()))
      return address;
    return Error(
        absl::StatusCode::kFailedPrecondition, "cannot listen on ", address.ToString(),
        ": beyond loopback, a port needs TLS (--tls-cert, --tls-key) and credentials (--access). "
        "If all who can reach it may do anything, give --insecure.");
  };
  for (const std::string& text :
       options_.grpc_addresses.empty() ? std::vector<std::string>{""} : options_.grpc_addresses) {
    BERTH_ASSIGN_OR_RETURN(grpc_addresses_.emplace_back(), resolve(text, /*is_http=*/false));
  }
  for (const auto& [text, address] : {std::pair(options_.http_address, &http_address_),
                                      {options_.metrics_address, &metrics_address_}}) {
    if (text.empty()) continue;
    BERTH_ASSIGN_OR_RETURN(*address, resolve(text, /*is_http=*/true));
  }
  return absl::OkStatus();
}

absl::StatusOr<Credentials> Server::ReadCredentials() const {
  BERTH_ASSIGN_OR_RETURN(Credentials credentials, Credentials::Read(options_.access_file));
  if (credentials.has_certificates() && options_.tls.authority.empty()) {
    return Invalid(Quoted(options_.access_file),
                   " names certificates, and there is no --client-ca to verify them");
  }
  return credentials;
}

absl::Status Server::ReloadCredentials() {
  if (options_.access_file.empty()) return Invalid("the server has no --access file");
  BERTH_ASSIGN_OR_RETURN(Credentials credentials, ReadCredentials());
  gate_->SetCredentials(std::move(credentials));
  return absl::OkStatus();
}

absl::Status Server::Start(Runtime& runtime) {
  gate_.emplace(runtime, std::move(roots_), std::move(uploads_), std::move(credentials_),
                options_.owner_limits, access_log_.get());
  absl::Status status = StartHttp(metrics_address_, {MetricsRoute(gate_->calls())});
  if (status.ok()) status = StartHttp(http_address_, http::OpenAiRoutes());
  if (status.ok()) status = StartGrpc();
  if (status.ok() && options_.kubelet.enabled) {
    kubelet_ = std::make_unique<kubelet::Agent>(runtime, *gate_, options_.kubelet);
    status = kubelet_->Start();
  }
  if (status.ok() && options_.dra.enabled) {
    auto agent = dra::Agent::Start(runtime, *gate_, options_.dra);
    status = agent.status();
    if (agent.ok()) dra_ = *std::move(agent);
  }
  if (!status.ok()) Drain({});
  return status;
}

absl::Status Server::StartHttp(std::optional<Address>& address,
                               const std::vector<http::Route>& routes) {
  if (!address) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(auto listener,
                         http::Listener::Start(*gate_, *address, options_.tls, routes));
  address = listeners_.emplace_back(std::move(listener))->address();
  return absl::OkStatus();
}

absl::Status Server::StartGrpc() {
  grpc_.Serve(*gate_, GrpcServices(options_.allow_faults));
  // The socket must never be open to others, not even until a chmod.
  const mode_t mask = umask(S_IXUSR | S_IRWXG | S_IRWXO);
  absl::Status status = grpc_.Start(grpc_addresses_, options_.tls);
  umask(mask);
  return status;
}

void Server::Drain(std::chrono::milliseconds timeout) {
  gate_->StopBeingReady();
  if (kubelet_ != nullptr) kubelet_->Withdraw();
  if (dra_ != nullptr) dra_->Withdraw();
  gate_->Drain(timeout);
  grpc_.Close(kClosingTime);
  listeners_.clear();
  kubelet_.reset();
  dra_.reset();
}

}  // namespace berth
