#include "server/grpc_listener.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "server/grpc_router.h"
#include "server/limits.h"
#include "server/rpc/standard_services.h"

namespace berth {
namespace {

constexpr int kKeepaliveMilliseconds = 30'000;

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> TransportOf(const TlsFiles& tls) {
  if (tls.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(tls.authority.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  auto& pair = options.pem_key_cert_pairs.emplace_back();
  BERTH_ASSIGN_OR_RETURN(pair.cert_chain, ReadPem(tls.certificate));
  BERTH_ASSIGN_OR_RETURN(pair.private_key, ReadPem(tls.key));
  BERTH_ASSIGN_OR_RETURN(options.pem_root_certs, ReadPem(tls.authority));
  return grpc::SslServerCredentials(options);
}

}  // namespace

GrpcListener::GrpcListener() = default;

GrpcListener::~GrpcListener() { Close({}); }

void GrpcListener::Serve(const Gate& gate, std::vector<rpc::Service> services) {
  router_ = std::make_unique<GrpcRouter>(gate, rpc::WithStandardServices(std::move(services)));
}

void GrpcListener::Add(std::unique_ptr<grpc::Service> service) {
  services_.push_back(std::move(service));
}

absl::Status GrpcListener::Start(std::vector<Address>& addresses, const TlsFiles& tls) {
  grpc::ServerBuilder builder;
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    BERTH_ASSIGN_OR_RETURN(const auto transport,
                           TransportOf(addresses[i].is_socket() ? TlsFiles() : tls));
    builder.AddListeningPort(addresses[i].ToGrpcTarget(), transport, &ports[i]);
  }
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A client that has vanished without a word is found out, and its requests end.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsOnAConnection);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  if (router_ != nullptr) {
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    // gRPC would cancel calls at random when this many have yet to reach the router.
    builder.AddChannelArgument("grpc.server.max_pending_requests", kMaxCallsOnAConnection);
    builder.AddChannelArgument("grpc.server.max_pending_requests_hard_limit",
                               4 * kMaxCallsOnAConnection);
    builder.RegisterCallbackGenericService(router_.get());
  }
  for (const std::unique_ptr<grpc::Service>& service : services_)
    builder.RegisterService(service.get());
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    const auto name = [](std::string* out, const Address& address) { *out += address.ToString(); };
    return Error(absl::StatusCode::kFailedPrecondition, "cannot listen on ",
                 absl::StrJoin(addresses, " or ", name), ": it is in use, or not yours to use");
  }
  for (size_t i = 0; i < ports.size(); ++i) addresses[i].SetPort(ports[i]);
  return absl::OkStatus();
}

absl::Status GrpcListener::Start(const std::string& socket) {
  std::vector<Address> addresses(1);
  BERTH_ASSIGN_OR_RETURN(addresses[0], Address::Resolve("unix:" + socket));
  BERTH_RETURN_IF_ERROR(addresses[0].CheckListenable());
  return Start(addresses, {});
}

void GrpcListener::Close(std::chrono::milliseconds patience) {
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + patience);
  server_.reset();
}

}  // namespace berth
