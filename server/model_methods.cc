// The calls of berth.v1 that load, list and upload models.

#include <chrono>
#include <memory>
#include <utility>

#include "server/service.h"
#include "server/translation.h"

namespace berth {
namespace {

using rpc::Context;

absl::StatusOr<v1::Model> LoadModel(const Context& context, const v1::LoadModelRequest& request) {
  BERTH_RETURN_IF_ERROR(context.session->Load(
      {.name = request.name(),
       .path = request.path(),
       .chips = {request.chips().begin(), request.chips().end()},
       .virtual_device = request.virtual_device(),
       .kv_tokens = request.kv_tokens(),
       .replace = request.replace(),
       .expert_budget_bytes = request.expert_budget_bytes(),
       .assist_chip = request.assist_chip(),
       .holds_answers =
           request.has_hold_answers() ? std::optional(request.hold_answers()) : std::nullopt},
      context.wait()));
  // Another caller may have unloaded it already. The load succeeded all the same.
  const absl::StatusOr<ModelReport> model = context.session->Model(request.name());
  return model.ok() ? ToApi(*model) : v1::Model();
}

absl::StatusOr<v1::UnloadModelResponse> UnloadModel(const Context& context,
                                                    const v1::UnloadModelRequest& request) {
  BERTH_RETURN_IF_ERROR(context.session->Unload(request.name(), context.wait()));
  v1::UnloadModelResponse response;
  response.set_name(request.name());
  return response;
}

absl::StatusOr<v1::ListModelsResponse> ListModels(const Context& context,
                                                  const v1::ListModelsRequest& /*request*/) {
  v1::ListModelsResponse response;
  AddAll(context.session->Models(), response.mutable_models());
  return response;
}

v1::Upload MessageOf(const Upload& upload) {
  v1::Upload message;
  message.set_name(upload.name);
  message.set_size(upload.size);
  return message;
}

class UploadCalbin final : public rpc::Handler {
 public:
  explicit UploadCalbin(const Context& context)
      : session_(*context.session), ticks_(context.gate.events(), context.wake) {}
  ~UploadCalbin() override {
    if (incoming_ != nullptr) End(absl::CancelledError("the client left")).IgnoreError();
  }

  absl::Status Take(rpc::Received received) override {
    const auto& part = received.As<v1::UploadPart>();
    if (incoming_ == nullptr) {
      BERTH_ASSIGN_OR_RETURN(incoming_, session_.BeginUpload({part.name(), part.size()}));
    }
    return EndOnError(incoming_->Add({part.data(), part.sha256()}, Now()));
  }

  absl::Status TakeEnd() override {
    if (incoming_ == nullptr) return Invalid("the upload has no part");
    output_ = rpc::Output::Last(MessageOf(incoming_->upload()));
    return End(absl::OkStatus());
  }

  absl::StatusOr<rpc::Output> Poll() override {
    if (incoming_ != nullptr) BERTH_RETURN_IF_ERROR(EndOnError(incoming_->CheckProgress(Now())));
    return output_;
  }

 private:
  static Time Now() { return std::chrono::steady_clock::now(); }
  absl::Status End(const absl::Status& outcome) {
    return session_.EndUpload(std::exchange(incoming_, nullptr), outcome);
  }
  absl::Status EndOnError(const absl::Status& status) { return status.ok() ? status : End(status); }

  const Session& session_;
  const EventFeed::Subscription ticks_;  // So that a stall is noticed.
  std::unique_ptr<IncomingUpload> incoming_;
  rpc::Output output_;
};

absl::StatusOr<v1::ListUploadsResponse> ListUploads(const Context& context,
                                                    const v1::ListUploadsRequest& /*request*/) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<Upload> uploads, context.session->ListUploads());
  v1::ListUploadsResponse response;
  for (const Upload& upload : uploads) *response.add_uploads() = MessageOf(upload);
  return response;
}

absl::StatusOr<v1::Upload> DeleteUpload(const Context& context,
                                        const v1::DeleteUploadRequest& request) {
  BERTH_ASSIGN_OR_RETURN(const Upload upload, context.session->DeleteUpload(request.name()));
  return MessageOf(upload);
}

}  // namespace

std::vector<rpc::Method> ModelMethods() {
  return {
      rpc::Unary("LoadModel", Role::kAdmin, CallKind::kLoad, LoadModel),
      rpc::Unary("UnloadModel", Role::kAdmin, CallKind::kLoad, UnloadModel),
      rpc::Unary("ListModels", Role::kReadOnly, CallKind::kQuery, ListModels),
      rpc::Streaming<v1::UploadPart, UploadCalbin>("UploadCalbin", Role::kAdmin, CallKind::kLoad),
      rpc::Unary("ListUploads", Role::kReadOnly, CallKind::kQuery, ListUploads),
      rpc::Unary("DeleteUpload", Role::kAdmin, CallKind::kLoad, DeleteUpload)};
}

}  // namespace berth
