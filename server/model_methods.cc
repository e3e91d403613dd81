// The calls of berth.v1 that load, list and upload models.

#include <chrono>
#include <memory>
#include <utility>

#include "server/access/declared_state.h"
#include "server/service.h"
#include "server/translation.h"

namespace berth {
namespace {

using rpc::Context;

// Another caller may have unloaded it already. The load succeeded all the same.
v1::Model Loaded(const Context& context, const std::string& name) {
  const absl::StatusOr<ModelReport> model = context.session->Model(name);
  return model.ok() ? ToApi(*model) : v1::Model();
}

absl::StatusOr<v1::Model> LoadModel(const Context& context, const v1::LoadModelRequest& request) {
  BERTH_RETURN_IF_ERROR(context.session->Load(FromApi(request), context.wait()));
  return Loaded(context, request.name());
}

absl::StatusOr<v1::DryRunLoadResponse> DryRunLoad(const Context& context,
                                                  const v1::LoadModelRequest& request) {
  BERTH_ASSIGN_OR_RETURN(const LoadForecast forecast, context.session->Forecast(FromApi(request)));
  v1::DryRunLoadResponse response;
  response.set_fits(forecast.refusal.ok());
  response.set_reason(forecast.refusal.message());
  response.mutable_chips()->Add(forecast.chips.begin(), forecast.chips.end());
  response.set_memory_bytes(forecast.memory_bytes);
  response.set_digest(forecast.digest);
  return response;
}

absl::StatusOr<v1::History> GetHistory(const Context& context, const v1::HistoryRequest& request) {
  BERTH_ASSIGN_OR_RETURN(const ModelReport model, context.session->Model(request.name()));
  v1::History history;
  AddAll(model.settings.history, history.mutable_revisions());
  *history.add_revisions() = ToApi(model.settings);
  return history;
}

absl::StatusOr<v1::Model> Rollback(const Context& context, const v1::RollbackRequest& request) {
  BERTH_RETURN_IF_ERROR(context.session->Rollback(
      {request.name(), request.revision(), request.if_digest()}, context.wait()));
  return Loaded(context, request.name());
}

absl::StatusOr<v1::ApplyResponse> Apply(const Context& context, const v1::ApplyRequest& request) {
  DeclaredState wanted = {.prunes = request.prune()};
  for (const v1::VirtualDevice& device : request.virtual_devices())
    wanted.virtual_devices.push_back(FromApi(device));
  for (const v1::LoadModelRequest& model : request.models())
    wanted.models.push_back(FromApi(model));
  BERTH_ASSIGN_OR_RETURN(const std::vector<DeclaredChange> changes,
                         ChangesFor(*context.session, std::move(wanted)));
  if (!request.dry_run()) BERTH_RETURN_IF_ERROR(MakeChanges(changes, context.wait()));
  v1::ApplyResponse response;
  for (const DeclaredChange& change : changes) {
    v1::ApplyResponse::Change& added = *response.add_changes();
    added.set_kind(change.kind);
    added.set_name(change.name);
    added.set_action(change.action);
    added.mutable_differences()->Add(change.differences.begin(), change.differences.end());
  }
  return response;
}

absl::StatusOr<v1::UnloadModelResponse> UnloadModel(const Context& context,
                                                    const v1::UnloadModelRequest& request) {
  BERTH_RETURN_IF_ERROR(
      context.session->Unload(request.name(), context.wait(), request.if_digest()));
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
      rpc::Unary("DryRunLoad", Role::kAdmin, CallKind::kLoad, DryRunLoad),
      rpc::Unary("GetHistory", Role::kReadOnly, CallKind::kQuery, GetHistory),
      rpc::Unary("Rollback", Role::kAdmin, CallKind::kLoad, Rollback),
      rpc::Unary("Apply", Role::kAdmin, CallKind::kLoad, Apply),
      rpc::Streaming<v1::UploadPart, UploadCalbin>("UploadCalbin", Role::kAdmin, CallKind::kLoad),
      rpc::Unary("ListUploads", Role::kReadOnly, CallKind::kQuery, ListUploads),
      rpc::Unary("DeleteUpload", Role::kAdmin, CallKind::kLoad, DeleteUpload)};
}

}  // namespace berth
