#include "server/oip/service.h"

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <semaphore>

#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"
#include "proto/inference.grpc.pb.h"
#include "server/grpc_call.h"
#include "server/limits.h"
#include "server/oip/inference.h"
#include "server/oip/repository.h"

namespace berth::oip {
namespace {

using Context = grpc::ServerContext;
using Stream =
    grpc::ServerReaderWriter<inference::ModelStreamInferResponse, inference::ModelInferRequest>;

// The requests of one stream run side by side, so that they are batched.
class StreamCall {
 public:
  StreamCall(const Gate& gate, const Context& context, Stream& stream)
      : gate_(gate), context_(context), stream_(stream) {}

  // `threads` is for all streams.
  void Run(std::counting_semaphore<>& threads) {
    std::list<std::future<void>> running;
    for (inference::ModelInferRequest request; stream_.Read(&request);) {
      std::erase_if(running, [](const std::future<void>& one) {
        return one.wait_for(Duration()) == std::future_status::ready;
      });
      if (running.size() == kMaxRequestsInAStream) running.pop_front();  // That waits for it.
      if (!threads.try_acquire()) {
        Fail(request, "the server has too many requests in streams. Try again later.");
        continue;
      }
      running.push_back(
          std::async(std::launch::async, [this, &threads, own = std::exchange(request, {})] {
            Answer(own);
            threads.release();
          }));
    }
  }

 private:
  void Answer(const inference::ModelInferRequest& request) {
    const auto respond = [&](inference::ModelInferResponse response) {
      inference::ModelStreamInferResponse message;
      *message.mutable_infer_response() = std::move(response);
      return Write(message);
    };
    // gRPC lets just a few threads wait on one call at a time.
    const auto has_left = [&] {
      const std::lock_guard lock(mutex_);
      return context_.IsCancelled();
    };
    const grpc::Status status = Serve(gate_, context_, [&](const Session& session) {
      return Infer({session, WithDeadline({}, context_), has_left, /*is_in_stream=*/true, respond},
                   request);
    });
    if (!status.ok()) Fail(request, status.error_message());
  }

  // The stream goes on. Triton's client passes on the text alone, so that has the id too.
  void Fail(const inference::ModelInferRequest& request, const std::string& why) {
    inference::ModelStreamInferResponse message;
    message.set_error_message(
        request.id().empty() ? why : absl::StrCat("request ", Quoted(request.id()), ": ", why));
    message.mutable_infer_response()->set_id(request.id());
    (*message.mutable_infer_response()->mutable_parameters())["triton_final_response"]
        .set_bool_param(true);
    Write(message);
  }

  bool Write(const inference::ModelStreamInferResponse& message) {
    const std::lock_guard lock(mutex_);
    return stream_.Write(message);
  }

  const Gate& gate_;
  const Context& context_;
  Stream& stream_;
  std::mutex mutex_;
};

class Service final : public inference::GRPCInferenceService::Service {
 public:
  explicit Service(const Gate& gate) : gate_(gate) {}

  // These two are for probes, and need no credential.
  grpc::Status ServerLive(Context* /*context*/, const inference::ServerLiveRequest* /*request*/,
                          inference::ServerLiveResponse* response) override {
    response->set_live(true);
    return grpc::Status::OK;
  }
  grpc::Status ServerReady(Context* /*context*/, const inference::ServerReadyRequest* /*request*/,
                           inference::ServerReadyResponse* response) override {
    response->set_ready(gate_.Readiness().ok());
    return grpc::Status::OK;
  }

  grpc::Status ServerMetadata(Context* context, const inference::ServerMetadataRequest* /*request*/,
                              inference::ServerMetadataResponse* response) override {
    return Serve(gate_, *context, [&](const Session& /*session*/) {
      response->set_name("berth");
      response->set_version(kVersion);
      for (const char* name :
           {"model_repository", "model_repository(unload_dependents)", "model_configuration"})
        response->add_extensions(name);
      return absl::OkStatus();
    });
  }

  grpc::Status ModelReady(Context* context, const inference::ModelReadyRequest* request,
                          inference::ModelReadyResponse* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      const auto is_it = [&](const ModelReport& model) {
        return model.name == request->name() && IsReady(model);
      };
      response->set_ready((request->version().empty() || request->version() == kModelVersion) &&
                          std::ranges::any_of(session.Models(), is_it));
      return absl::OkStatus();
    });
  }

  grpc::Status ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                             inference::ModelMetadataResponse* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      return oip::ModelMetadata(session, *request, *response);
    });
  }

  grpc::Status ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                           inference::ModelConfigResponse* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      return oip::ModelConfig(session, *request, *response->mutable_config());
    });
  }

  grpc::Status ModelInfer(Context* context, const inference::ModelInferRequest* request,
                          inference::ModelInferResponse* response) override {
    const auto respond = [&](inference::ModelInferResponse whole) {
      *response = std::move(whole);
      return true;
    };
    return Serve(gate_, *context, [&](const Session& session) {
      return Infer({session, WithDeadline({}, *context), LeavingOf(*context),
                    /*is_in_stream=*/false, respond},
                   *request);
    });
  }

  grpc::Status ModelStreamInfer(Context* context, Stream* stream) override {
    return Serve(gate_, *context, [&](const Session& session) {
      BERTH_RETURN_IF_ERROR(session.Need(Role::kInference));
      StreamCall(gate_, *context, *stream).Run(threads_);
      return absl::OkStatus();
    });
  }

  grpc::Status RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                               inference::RepositoryIndexResponse* response) override {
    return InRepository(*context, request->repository_name(), [&](const Session& session) {
      Index(session, request->ready(), *response);
      return absl::OkStatus();
    });
  }

  grpc::Status RepositoryModelLoad(Context* context,
                                   const inference::RepositoryModelLoadRequest* request,
                                   inference::RepositoryModelLoadResponse* /*response*/) override {
    return InRepository(*context, request->repository_name(),
                        [&](const Session& session) { return Load(session, *request); });
  }

  grpc::Status RepositoryModelUnload(
      Context* context, const inference::RepositoryModelUnloadRequest* request,
      inference::RepositoryModelUnloadResponse* /*response*/) override {
    return InRepository(*context, request->repository_name(), [&](const Session& session) {
      // Here, a model that is not loaded is no error.
      const absl::Status status = session.Unload(request->model_name());
      return absl::IsNotFound(status) ? absl::OkStatus() : status;
    });
  }

 private:
  grpc::Status InRepository(const Context& context, const std::string& name,
                            absl::FunctionRef<absl::Status(const Session&)> body) const {
    return Serve(gate_, context, [&](const Session& session) {
      return name.empty()
                 ? body(session)
                 : Unimplemented("Berth has one repository, so leave repository_name empty");
    });
  }

  const Gate& gate_;
  std::counting_semaphore<> threads_{kMaxCalls};
};

}  // namespace

std::unique_ptr<grpc::Service> NewService(const Gate& gate) {
  return std::make_unique<Service>(gate);
}

}  // namespace berth::oip
