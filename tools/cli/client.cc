#include "tools/cli/client.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "base/utf8.h"
#include "proto/berth.grpc.pb.h"
#include "runtime/request_id.h"
#include "server/address.h"
#include "server/protocol_terms.h"

namespace berth::cli {

using Stub = v1::Berth::Stub;

class Client::Connection {
 public:
  enum class Patience { kMinute, kUnlimited };

  explicit Connection(const Endpoint& endpoint) { status_ = Open(endpoint); }

  template <typename AnyStub, typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (AnyStub::*method)(grpc::ClientContext*,
                                                                const Request&, Response*),
                                const Request& request, Patience patience = Patience::kUnlimited) {
    grpc::ClientContext context;
    BERTH_RETURN_IF_ERROR(Prepare(context));
    if (patience == Patience::kMinute)
      context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
    Response response;
    BERTH_RETURN_IF_ERROR(Explain((AnyStub(channel_).*method)(&context, request, &response)));
    return response;
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Read(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*)) {
    return Call(method, Request(), Patience::kMinute);
  }

  template <typename Request, typename Response>
  absl::Status Stream(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(
                          grpc::ClientContext*, const Request&),
                      const Request& request, const std::function<bool(const Response&)>& consume) {
    grpc::ClientContext context;
    BERTH_RETURN_IF_ERROR(Prepare(context));
    Stub stub(channel_);
    const auto reader = (stub.*method)(&context, request);
    for (Response response; reader->Read(&response);) {
      if (consume(response)) continue;
      context.TryCancel();
      reader->Finish();
      return absl::CancelledError("the client hung up");
    }
    return Explain(reader->Finish());
  }

  bool could_not_connect() const {
    return channel_ == nullptr || channel_->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
  }

  absl::StatusOr<v1::Upload> Upload(const std::function<absl::Status(v1::UploadPart&)>& next) {
    grpc::ClientContext context;
    BERTH_RETURN_IF_ERROR(Prepare(context));
    Stub stub(channel_);
    v1::Upload response;
    const auto writer = stub.UploadCalbin(&context, &response);
    absl::Status status;
    for (v1::UploadPart part; part.sha256().empty();) {
      part.Clear();
      status = next(part);
      if (!status.ok() || !writer->Write(part)) break;
    }
    writer->WritesDone();
    status.Update(Explain(writer->Finish()));
    BERTH_RETURN_IF_ERROR(status);
    return response;
  }

 private:
  absl::Status Open(const Endpoint& endpoint) {
    BERTH_ASSIGN_OR_RETURN(address_, Address::Resolve(endpoint.address));
    BERTH_ASSIGN_OR_RETURN(token_, endpoint.token_file.empty()
                                       ? EnvironmentVariable("BERTH_TOKEN").value_or("")
                                       : ReadFile(endpoint.token_file, 4096));
    absl::StripAsciiWhitespace(&token_);
    if (!std::ranges::all_of(token_, absl::ascii_isgraph))
      return Invalid("a token is one word of ASCII characters");
    request_id_ = endpoint.request_id;
    if (!request_id_.empty() && !IsRequestId(request_id_))
      return Invalid("a request id is one word of up to 128 ASCII characters");
    grpc::SslCredentialsOptions tls;
    BERTH_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadPem(endpoint.tls.authority));
    BERTH_ASSIGN_OR_RETURN(tls.pem_cert_chain, ReadPem(endpoint.tls.certificate));
    BERTH_ASSIGN_OR_RETURN(tls.pem_private_key, ReadPem(endpoint.tls.key));
    uses_tls_ = !address_.is_socket() && !endpoint.insecure &&
                (endpoint.uses_tls || !address_.is_local() || !tls.pem_root_certs.empty() ||
                 !tls.pem_cert_chain.empty());
    grpc::ChannelArguments arguments;
    arguments.SetUserAgentPrefix(kCommandLineAgent);
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    channel_ = grpc::CreateCustomChannel(
        address_.ToGrpcTarget(),
        uses_tls_ ? grpc::SslCredentials(tls) : grpc::InsecureChannelCredentials(), arguments);
    return absl::OkStatus();
  }

  absl::Status Prepare(grpc::ClientContext& context) const {
    if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
    if (!request_id_.empty()) context.AddMetadata(kRequestIdHeader, request_id_);
    return status_;
  }

  absl::Status Explain(const grpc::Status& status) const {
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    // The server's own are about a model, a request or a shutdown, and start "the ".
    const bool is_transport =
        (code == absl::StatusCode::kDeadlineExceeded || code == absl::StatusCode::kUnavailable) &&
        !status.error_message().starts_with("the ");
    if (!is_transport) return {code, status.error_message()};
    // Only the end of gRPC's message says anything: "... : Connection refused".
    const std::string message = status.error_message();
    const size_t colon = message.rfind(": ");
    return Error(
        code, "no server answers at ", address_.ToString(), uses_tls_ ? " with TLS" : "", " (",
        colon != std::string::npos ? message.substr(colon + 2) : message,
        "). Start one with `berth serve`, or give its address with --address or BERTH_ADDRESS.",
        address_.is_socket() ? ""
        : uses_tls_          ? " Check --ca, or give --insecure if it has no TLS."
                             : " If it has TLS, give --ca or --tls.");
  }

  absl::Status status_;
  Address address_;
  std::string token_;
  std::string request_id_;
  bool uses_tls_ = false;
  std::shared_ptr<grpc::Channel> channel_;
};

Client::Client(const Endpoint& endpoint) : connection_(std::make_unique<Connection>(endpoint)) {}
Client::~Client() = default;

bool Client::could_not_connect() const { return connection_->could_not_connect(); }

absl::StatusOr<v1::Model> Client::LoadModel(const v1::LoadModelRequest& request) {
  return connection_->Call(&Stub::LoadModel, request);
}
absl::StatusOr<v1::UnloadModelResponse> Client::UnloadModel(const v1::UnloadModelRequest& request) {
  return connection_->Call(&Stub::UnloadModel, request);
}
absl::StatusOr<v1::ListModelsResponse> Client::ListModels() {
  return connection_->Read(&Stub::ListModels);
}
absl::StatusOr<v1::DryRunLoadResponse> Client::DryRunLoad(const v1::LoadModelRequest& request) {
  return connection_->Call(&Stub::DryRunLoad, request);
}
absl::StatusOr<v1::History> Client::GetHistory(const v1::HistoryRequest& request) {
  return connection_->Call(&Stub::GetHistory, request, Connection::Patience::kMinute);
}
absl::StatusOr<v1::Model> Client::Rollback(const v1::RollbackRequest& request) {
  return connection_->Call(&Stub::Rollback, request);
}
absl::StatusOr<v1::ApplyResponse> Client::Apply(const v1::ApplyRequest& request) {
  return connection_->Call(&Stub::Apply, request);
}
absl::StatusOr<v1::Upload> Client::UploadCalbin(
    const std::function<absl::Status(v1::UploadPart&)>& next) {
  return connection_->Upload(next);
}
absl::StatusOr<v1::ListUploadsResponse> Client::ListUploads() {
  return connection_->Read(&Stub::ListUploads);
}
absl::StatusOr<v1::Upload> Client::DeleteUpload(const v1::DeleteUploadRequest& request) {
  return connection_->Call(&Stub::DeleteUpload, request);
}
absl::StatusOr<v1::Model> Client::FindModel(const std::string& name) {
  BERTH_ASSIGN_OR_RETURN(const v1::ListModelsResponse list, ListModels());
  const auto found = std::ranges::find(list.models(), name, &v1::Model::name);
  if (found != list.models().end()) return *found;
  return Error(absl::StatusCode::kNotFound, "there is no model ", Quoted(name),
               ". See `berth models`.");
}
absl::StatusOr<v1::Device> Client::DeviceOf(const v1::Model& model) {
  BERTH_ASSIGN_OR_RETURN(const v1::ListDevicesResponse list, ListDevices());
  for (const v1::Device& device : list.devices()) {
    if (model.chips_size() > 0 &&
        std::ranges::count(device.chips(), model.chips(0), &v1::Device::Chip::id) > 0)
      return device;
  }
  return Error(absl::StatusCode::kUnavailable, "the model ", Quoted(model.name()),
               " is on no chip");
}
absl::Status Client::Generate(const v1::GenerateRequest& request,
                              const std::function<bool(const v1::GenerateResponse&)>& consume) {
  return connection_->Stream(&Stub::Generate, request, consume);
}
absl::StatusOr<v1::InferResponse> Client::Infer(const v1::InferRequest& request) {
  return connection_->Call(&Stub::Infer, request);
}
absl::StatusOr<v1::EmbedResponse> Client::Embed(const v1::EmbedRequest& request) {
  return connection_->Call(&Stub::Embed, request);
}

absl::StatusOr<v1::ClassifyResponse> Client::Classify(const v1::ClassifyRequest& request) {
  return connection_->Call(&Stub::Classify, request);
}

absl::StatusOr<v1::RerankResponse> Client::Rerank(const v1::RerankRequest& request) {
  return connection_->Call(&Stub::Rerank, request);
}

absl::StatusOr<v1::ListDevicesResponse> Client::ListDevices() {
  return connection_->Read(&Stub::ListDevices);
}
absl::StatusOr<v1::Health> Client::GetHealth() { return connection_->Read(&Stub::GetHealth); }
absl::StatusOr<v1::Events> Client::ListEvents() { return connection_->Read(&Stub::ListEvents); }
absl::Status Client::WatchEvents(const std::function<void(const v1::Events&)>& consume) {
  return connection_->Stream<v1::EventsRequest, v1::Events>(&Stub::WatchEvents, {},
                                                            [&](const v1::Events& events) {
                                                              consume(events);
                                                              return true;
                                                            });
}
absl::StatusOr<v1::ListJobsResponse> Client::ListJobs() {
  return connection_->Read(&Stub::ListJobs);
}
absl::StatusOr<v1::ListRequestsResponse> Client::ListRequests(
    const v1::ListRequestsRequest& query) {
  return connection_->Call(&Stub::ListRequests, query, Connection::Patience::kMinute);
}

absl::StatusOr<v1::VirtualDevice> Client::CreateVirtualDevice(const v1::VirtualDevice& request) {
  return connection_->Call(&Stub::CreateVirtualDevice, request);
}
absl::StatusOr<v1::DeleteVirtualDeviceResponse> Client::DeleteVirtualDevice(
    const v1::DeleteVirtualDeviceRequest& request) {
  return connection_->Call(&Stub::DeleteVirtualDevice, request);
}
absl::StatusOr<v1::ListVirtualDevicesResponse> Client::ListVirtualDevices() {
  return connection_->Read(&Stub::ListVirtualDevices);
}

absl::StatusOr<v1::Health> Client::Cordon(const v1::Target& target) {
  return connection_->Call(&Stub::Cordon, target);
}
absl::StatusOr<v1::Health> Client::Drain(const v1::Target& target) {
  return connection_->Call(&Stub::Drain, target);
}
absl::StatusOr<v1::Health> Client::Uncordon(const v1::Target& target) {
  return connection_->Call(&Stub::Uncordon, target);
}
absl::StatusOr<v1::Health> Client::Reset(const v1::Target& target) {
  return connection_->Call(&Stub::Reset, target);
}

absl::StatusOr<v1::Diagnosis> Client::Diagnose(const v1::DiagnoseRequest& request) {
  return connection_->Call(&Stub::Diagnose, request);
}

absl::StatusOr<v1::Profile> Client::ProfileModel(const v1::ProfileRequest& request) {
  return connection_->Call(&Stub::ProfileModel, request);
}

absl::StatusOr<v1::SupportDetails> Client::GetSupportDetails() {
  return connection_->Read(&Stub::GetSupportDetails);
}

absl::StatusOr<v1::Fault> Client::Inject(const v1::Fault& fault) {
  absl::StatusOr<v1::Fault> result = connection_->Call(&v1::Faults::Stub::Inject, fault);
  if (absl::IsUnimplemented(result.status()) && result.status().message().empty()) {
    return Unimplemented("this server does not inject faults. Start it with --allow-faults.");
  }
  return result;
}

}  // namespace berth::cli
