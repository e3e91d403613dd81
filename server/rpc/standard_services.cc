#include "server/rpc/standard_services.h"

#include <string>
#include <utility>

#include "google/protobuf/descriptor.pb.h"
#include "proto/health.pb.h"
#include "proto/reflection.pb.h"

namespace berth::rpc {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

HealthCheckResponse HealthOf(const Gate& gate, const std::string& service) {
  const bool is_known =
      service.empty() || service == "berth.v1.Berth" || service == "inference.GRPCInferenceService";
  HealthCheckResponse response;
  response.set_status(!is_known          ? HealthCheckResponse::SERVICE_UNKNOWN
                      : gate.IsServing() ? HealthCheckResponse::SERVING
                                         : HealthCheckResponse::NOT_SERVING);
  return response;
}

absl::StatusOr<HealthCheckResponse> CheckHealth(const Context& context,
                                                const HealthCheckRequest& request) {
  HealthCheckResponse response = HealthOf(context.gate, request.service());
  if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return response;
  return absl::NotFoundError("the server has no such service");
}

absl::StatusOr<Poller> WatchHealth(const Context& context, const HealthCheckRequest& request) {
  return Watch(context, [&context, service = request.service(),
                         sent = HealthCheckResponse::UNKNOWN]() mutable {
    const HealthCheckResponse now = HealthOf(context.gate, service);
    return std::exchange(sent, now.status()) != now.status() ? Output::More(now) : Output();
  });
}

class Reflection final : public Handler {
 public:
  explicit Reflection(std::vector<std::string> services) : services_(std::move(services)) {}

  absl::Status Take(Received received) override {
    next_ = Output::More(Answer(received.As<ServerReflectionRequest>()));
    return absl::OkStatus();
  }
  absl::Status TakeEnd() override {
    next_.is_last = true;
    return absl::OkStatus();
  }
  absl::StatusOr<Output> Poll() override { return std::exchange(next_, {}); }

 private:
  // No file of Berth's has an extension.
  ServerReflectionResponse Answer(const ServerReflectionRequest& request) const {
    const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
    const google::protobuf::FileDescriptor* file =
        request.has_file_by_filename() ? pool.FindFileByName(request.file_by_filename())
        : request.has_file_containing_symbol()
            ? pool.FindFileContainingSymbol(request.file_containing_symbol())
            : nullptr;
    ServerReflectionResponse response;
    response.set_valid_host(request.host());
    *response.mutable_original_request() = request;
    if (file != nullptr) {
      google::protobuf::FileDescriptorProto description;
      file->CopyTo(&description);
      response.mutable_file_descriptor_response()->add_file_descriptor_proto(
          description.SerializeAsString());
    } else if (request.has_list_services()) {
      for (const std::string& name : services_)
        response.mutable_list_services_response()->add_service()->set_name(name);
    } else if (request.has_all_extension_numbers_of_type() &&
               pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
      response.mutable_all_extension_numbers_response()->set_base_type_name(
          request.all_extension_numbers_of_type());
    } else {
      response.mutable_error_response()->set_error_code(
          static_cast<int>(absl::StatusCode::kNotFound));
      response.mutable_error_response()->set_error_message("the server has no such file or symbol");
    }
    return response;
  }

  const std::vector<std::string> services_;
  Output next_;
};

}  // namespace

std::vector<Service> WithStandardServices(std::vector<Service> services) {
  services.push_back({"grpc.health.v1.Health",
                      Protocol::kGrpc,
                      {Unary("Check", std::nullopt, CallKind::kQuery, CheckHealth),
                       Polled("Watch", std::nullopt, CallKind::kStream, WatchHealth)}});
  std::vector<std::string> names;
  for (const Service& service : services) names.push_back(service.name);
  names.emplace_back("grpc.reflection.v1.ServerReflection");
  const Method reflect = {
      "ServerReflectionInfo", std::nullopt, CallKind::kStream,
      &ServerReflectionRequest::default_instance(),
      [names](const Context& /*context*/) { return std::make_unique<Reflection>(names); }};
  services.push_back({names.back(), Protocol::kGrpc, {reflect}});
  // Older clients know only this name.
  services.push_back({"grpc.reflection.v1alpha.ServerReflection", Protocol::kGrpc, {reflect}});
  return services;
}

}  // namespace berth::rpc
