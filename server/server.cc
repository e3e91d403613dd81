#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <sys/stat.h>

#include "base/status.h"
#include "server/service.h"

namespace berth {
namespace {

// Each call has a thread. Beyond this many, calls are refused.
constexpr int kMaxCalls = 2048;
constexpr int kKeepaliveMilliseconds = 30'000;
// For clients to read the ends of their answers.
constexpr auto kClosingTime = std::chrono::seconds(2);

}  // namespace

Server::Server(Runtime& runtime) : runtime_(runtime) {}

Server::~Server() {
  if (server_ != nullptr && !stopping_) Drain({});
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Runtime& runtime, const Options& options) {
  BERTH_RETURN_IF_ERROR(options.address.CheckListenable());
  std::unique_ptr<Server> server(new Server(runtime));
  server->address_ = options.address;
  server->services_.push_back(NewBerthService(runtime, options.roots, server->stopping_));
  if (options.allow_faults) server->services_.push_back(NewFaultsService(runtime));

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(options.address.ToGrpcTarget(), grpc::InsecureServerCredentials(),
                           &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A client that has vanished without a word is found out, and its requests end.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxCalls));
  for (const std::unique_ptr<grpc::Service>& service : server->services_)
    builder.RegisterService(service.get());
  // The socket must never be open to others, not even until a chmod.
  const mode_t mask = umask(S_IXUSR | S_IRWXG | S_IRWXO);
  server->server_ = builder.BuildAndStart();
  umask(mask);
  if (server->server_ == nullptr) {
    return Error(absl::StatusCode::kFailedPrecondition, "cannot listen on ",
                 options.address.ToString(), ": it is in use, or not yours to use");
  }
  server->address_.SetPort(port);
  server->server_->GetHealthCheckService()->SetServingStatus("berth.v1.Berth", true);
  return server;
}

void Server::Drain(std::chrono::milliseconds timeout) {
  server_->GetHealthCheckService()->Shutdown();
  runtime_.Shutdown(timeout);
  stopping_ = true;
  server_->Shutdown(std::chrono::system_clock::now() + kClosingTime);
}

}  // namespace berth
