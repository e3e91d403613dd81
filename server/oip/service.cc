#include "server/oip/service.h"

#include <list>
#include <optional>
#include <utility>

#include "base/utf8.h"
#include "base/version.h"
#include "server/limits.h"
#include "server/oip/inference.h"
#include "server/oip/repository.h"

namespace berth::oip {
namespace {

using rpc::Context;
using rpc::Output;

// The requests of one stream run side by side, so that they are batched. Each is admitted, and
// counts against its owner's limit, as a call of its own would.
class InferenceStream final : public rpc::Handler {
 public:
  explicit InferenceStream(const Context& context) : context_(context) {}

  bool wants_message() const override { return running_.size() < kMaxRequestsInAStream; }

  absl::Status Take(rpc::Received received) override {
    const auto& request = received.As<inference::ModelInferRequest>();
    Running& running = running_.emplace_back(request.id(), taken_++, std::move(received.memory));
    if (const absl::Status status = Start(request, running); !status.ok())
      running.responses = [status] { return status; };
    return absl::OkStatus();
  }

  absl::Status TakeEnd() override {
    has_ended_ = true;
    return absl::OkStatus();
  }

  absl::StatusOr<Output> Poll() override {
    for (auto one = running_.begin(); one != running_.end(); ++one) {
      absl::StatusOr<std::optional<Response>> response = one->responses();
      if (response.ok() && !response->has_value()) continue;
      const bool is_last = !response.ok() || (*response)->is_last;
      inference::ModelStreamInferResponse message;
      if (response.ok()) {
        *message.mutable_infer_response() = std::move((*response)->message);
      } else {
        message = Failure(one->id, response.status());
      }
      (*message.mutable_infer_response()->mutable_parameters())["request_index"].set_int64_param(
          one->index);
      // One that goes on lets the others answer first.
      if (is_last) {
        running_.erase(one);
      } else {
        running_.splice(running_.end(), running_, one);
      }
      return Output::More(message);
    }
    return Output{.is_last = has_ended_ && running_.empty()};
  }

 private:
  struct Running {
    std::string id;
    int64_t index = 0;  // Its place in the stream, since ids may repeat.
    Permit memory;
    Permit permit;
    Responses responses;
  };

  absl::Status Start(const inference::ModelInferRequest& request, Running& running) const {
    BERTH_ASSIGN_OR_RETURN(const Session session, context_.gate.Admit(context_.evidence));
    BERTH_ASSIGN_OR_RETURN(running.permit, session.account().Enter(CallKind::kRequest));
    BERTH_ASSIGN_OR_RETURN(
        running.responses,
        Infer({session, context_.WithDeadline({}), context_.wake, /*is_in_stream=*/true}, request));
    return absl::OkStatus();
  }

  // The stream goes on. Triton's client passes on the text alone, so that has the id too.
  static inference::ModelStreamInferResponse Failure(const std::string& id,
                                                     const absl::Status& status) {
    const std::string why = Printable(InTermsOf(Protocol::kOpenInference, status).message());
    inference::ModelStreamInferResponse message;
    message.set_error_message(id.empty() ? why : absl::StrCat("request ", Quoted(id), ": ", why));
    message.mutable_infer_response()->set_id(id);
    (*message.mutable_infer_response()->mutable_parameters())["triton_final_response"]
        .set_bool_param(true);
    return message;
  }

  const Context& context_;
  std::list<Running> running_;
  int64_t taken_ = 0;
  bool has_ended_ = false;
};

absl::StatusOr<rpc::Poller> ModelInfer(const Context& context,
                                       const inference::ModelInferRequest& request) {
  BERTH_ASSIGN_OR_RETURN(
      Responses responses,
      Infer({*context.session, context.WithDeadline({}), context.wake}, request));
  return [responses = std::move(responses)]() mutable -> absl::StatusOr<Output> {
    BERTH_ASSIGN_OR_RETURN(const std::optional<Response> whole, responses());
    return whole ? Output::Last(whole->message) : Output();
  };
}

absl::StatusOr<inference::ServerLiveResponse> ServerLive(
    const Context& /*context*/, const inference::ServerLiveRequest& /*request*/) {
  inference::ServerLiveResponse response;
  response.set_live(true);
  return response;
}

absl::StatusOr<inference::ServerReadyResponse> ServerReady(
    const Context& context, const inference::ServerReadyRequest& /*request*/) {
  inference::ServerReadyResponse response;
  response.set_ready(context.gate.Readiness().ok());
  return response;
}

absl::StatusOr<inference::ServerMetadataResponse> ServerMetadata(
    const Context& /*context*/, const inference::ServerMetadataRequest& /*request*/) {
  inference::ServerMetadataResponse response;
  response.set_name("berth");
  response.set_version(kVersion);
  for (const char* name :
       {"model_repository", "model_repository(unload_dependents)", "model_configuration"})
    response.add_extensions(name);
  return response;
}

absl::StatusOr<inference::ModelReadyResponse> ModelReady(
    const Context& context, const inference::ModelReadyRequest& request) {
  const absl::StatusOr<ModelReport> model = context.session->Model(request.name());
  inference::ModelReadyResponse response;
  response.set_ready((request.version().empty() || request.version() == kModelVersion) &&
                     model.ok() && IsReady(*model));
  return response;
}

absl::StatusOr<inference::ModelMetadataResponse> GetMetadata(
    const Context& context, const inference::ModelMetadataRequest& request) {
  inference::ModelMetadataResponse response;
  BERTH_RETURN_IF_ERROR(ModelMetadata(*context.session, request, response));
  return response;
}

absl::StatusOr<inference::ModelConfigResponse> GetConfig(
    const Context& context, const inference::ModelConfigRequest& request) {
  inference::ModelConfigResponse response;
  BERTH_RETURN_IF_ERROR(ModelConfig(*context.session, request, *response.mutable_config()));
  return response;
}

absl::Status CheckRepository(const std::string& name) {
  return name.empty() ? absl::OkStatus()
                      : Unimplemented("Berth has one repository, so leave repository_name empty");
}

absl::StatusOr<inference::RepositoryIndexResponse> RepositoryIndex(
    const Context& context, const inference::RepositoryIndexRequest& request) {
  BERTH_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  inference::RepositoryIndexResponse response;
  Index(*context.session, request.ready(), response);
  return response;
}

absl::StatusOr<inference::RepositoryModelLoadResponse> RepositoryModelLoad(
    const Context& context, const inference::RepositoryModelLoadRequest& request) {
  BERTH_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  BERTH_RETURN_IF_ERROR(Load(*context.session, request, context.wait()));
  return inference::RepositoryModelLoadResponse();
}

absl::StatusOr<inference::RepositoryModelUnloadResponse> RepositoryModelUnload(
    const Context& context, const inference::RepositoryModelUnloadRequest& request) {
  BERTH_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  // Here, a model that is not loaded is no error.
  const absl::Status status = context.session->Unload(request.model_name(), context.wait());
  if (!status.ok() && !absl::IsNotFound(status)) return status;
  return inference::RepositoryModelUnloadResponse();
}

}  // namespace

rpc::Service Service() {
  using enum CallKind;
  return {"inference.GRPCInferenceService",
          Protocol::kOpenInference,
          // The first two are for probes, and need no credential.
          {rpc::Unary("ServerLive", std::nullopt, kQuery, ServerLive),
           rpc::Unary("ServerReady", std::nullopt, kQuery, ServerReady),
           rpc::Unary("ServerMetadata", Role::kReadOnly, kQuery, ServerMetadata),
           rpc::Unary("ModelReady", Role::kReadOnly, kQuery, ModelReady),
           rpc::Unary("ModelMetadata", Role::kReadOnly, kQuery, GetMetadata),
           rpc::Unary("ModelConfig", Role::kReadOnly, kQuery, GetConfig),
           rpc::Polled("ModelInfer", Role::kInference, kRequest, ModelInfer),
           rpc::Streaming<inference::ModelInferRequest, InferenceStream>("ModelStreamInfer",
                                                                         Role::kInference, kStream),
           rpc::Unary("RepositoryIndex", Role::kReadOnly, kQuery, RepositoryIndex),
           rpc::Unary("RepositoryModelLoad", Role::kAdmin, kLoad, RepositoryModelLoad),
           rpc::Unary("RepositoryModelUnload", Role::kAdmin, kLoad, RepositoryModelUnload)}};
}

}  // namespace berth::oip
