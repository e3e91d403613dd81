#include "server/service.h"

#include "base/host.h"
#include "base/status.h"
#include "proto/berth.grpc.pb.h"
#include "server/grpc_call.h"
#include "server/oip/service.h"
#include "server/translation.h"

namespace berth {
namespace {

using Context = grpc::ServerContext;

v1::Health HealthOf(const Session& session) {
  v1::Health health;
  AddAll(session.Health(), health.mutable_chips());
  health.set_server_memory_bytes(ResidentBytes());
  return health;
}

void Fill(const Upload& upload, v1::Upload* message) {
  message->set_name(upload.name);
  message->set_size(upload.size);
}

class BerthService final : public v1::Berth::Service {
 public:
  explicit BerthService(const Gate& gate) : gate_(gate) {}

  grpc::Status LoadModel(Context* context, const v1::LoadModelRequest* request,
                         v1::Model* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      BERTH_RETURN_IF_ERROR(
          session.Load({.name = request->name(),
                        .path = request->path(),
                        .chips = {request->chips().begin(), request->chips().end()},
                        .virtual_device = request->virtual_device(),
                        .kv_tokens = request->kv_tokens(),
                        .replace = request->replace(),
                        .expert_budget_bytes = request->expert_budget_bytes(),
                        .assist_chip = request->assist_chip()}));
      for (const ModelReport& model : session.Models()) {
        if (model.name == request->name()) *response = ToApi(model);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status UnloadModel(Context* context, const v1::UnloadModelRequest* request,
                           v1::UnloadModelResponse* response) override {
    response->set_name(request->name());
    return Serve(gate_, *context,
                 [&](const Session& session) { return session.Unload(request->name()); });
  }

  grpc::Status ListModels(Context* context, const v1::ListModelsRequest* /*request*/,
                          v1::ListModelsResponse* response) override {
    return List(*context, &Session::Models, response->mutable_models());
  }

  grpc::Status UploadCalbin(Context* context, grpc::ServerReader<v1::UploadPart>* reader,
                            v1::Upload* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      BERTH_RETURN_IF_ERROR(session.Need(Role::kAdmin));
      v1::UploadPart part;
      if (!reader->Read(&part)) return Invalid("the upload has no part");
      const Upload upload = {part.name(), part.size()};
      Fill(upload, response);
      return session.Receive(upload, [&, is_first = true]() mutable -> std::optional<UploadPart> {
        if (!std::exchange(is_first, false) && !reader->Read(&part)) return std::nullopt;
        return UploadPart{part.data(), part.sha256()};
      });
    });
  }

  grpc::Status ListUploads(Context* context, const v1::ListUploadsRequest* /*request*/,
                           v1::ListUploadsResponse* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      BERTH_ASSIGN_OR_RETURN(const std::vector<Upload> uploads, session.ListUploads());
      for (const Upload& upload : uploads) Fill(upload, response->add_uploads());
      return absl::OkStatus();
    });
  }

  grpc::Status DeleteUpload(Context* context, const v1::DeleteUploadRequest* request,
                            v1::Upload* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      BERTH_ASSIGN_OR_RETURN(const Upload upload, session.DeleteUpload(request->name()));
      Fill(upload, response);
      return absl::OkStatus();
    });
  }

  grpc::Status Generate(Context* context, const v1::GenerateRequest* request,
                        grpc::ServerWriter<v1::GenerateResponse>* writer) override {
    return Serve(gate_, *context, [&](const Session& session) {
      BERTH_ASSIGN_OR_RETURN(GenerateRequest translated, FromApi(*request));
      translated.urgency = WithDeadline(translated.urgency, *context);
      BERTH_ASSIGN_OR_RETURN(auto answer,
                             session.Generate(request->model(), std::move(translated)));
      for (Relay relay(std::move(answer), LeavingOf(*context));;) {
        BERTH_ASSIGN_OR_RETURN(const AnswerPart part, relay.Next());
        if (part.is_last) {
          // The status can share the last message's packet.
          writer->WriteLast(ToApi(part, relay.answer()), {});
          return absl::OkStatus();
        }
        if (!writer->Write(ToApi(part, relay.answer())))
          return absl::CancelledError("the client left");
      }
    });
  }

  grpc::Status Infer(Context* context, const v1::InferRequest* request,
                     v1::InferResponse* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      BERTH_ASSIGN_OR_RETURN(const Urgency urgency, FromApi(request->urgency()));
      std::vector<HostTensor> inputs;
      for (const v1::Tensor& tensor : request->inputs()) {
        BERTH_ASSIGN_OR_RETURN(inputs.emplace_back(), FromApi(tensor));
      }
      BERTH_ASSIGN_OR_RETURN(auto outputs,
                             InferBatch(session, request->model(), inputs,
                                        WithDeadline(urgency, *context), LeavingOf(*context)));
      const std::vector<std::string> names(request->outputs().begin(), request->outputs().end());
      BERTH_ASSIGN_OR_RETURN(outputs, SelectOutputs(std::move(outputs), names));
      AddAll(outputs, response->mutable_outputs());
      return absl::OkStatus();
    });
  }

  grpc::Status Embed(Context* context, const v1::EmbedRequest* request,
                     v1::EmbedResponse* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      BERTH_ASSIGN_OR_RETURN(const Urgency urgency, FromApi(request->urgency()));
      const EmbedRequest settings = {.truncate = request->truncate(),
                                     .urgency = WithDeadline(urgency, *context)};
      BERTH_ASSIGN_OR_RETURN(const Embeddings result,
                             EmbedBatch(session, request->model(), {&request->text(), 1}, settings,
                                        LeavingOf(*context)));
      const auto values = ViewAs<float>(AsBytes(result.rows.bytes));
      response->mutable_embedding()->Add(values.begin(), values.end());
      response->set_prompt_tokens(result.tokens);
      return absl::OkStatus();
    });
  }

  grpc::Status ListDevices(Context* context, const v1::ListDevicesRequest* /*request*/,
                           v1::ListDevicesResponse* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      AddAll(session.Devices(), response->mutable_devices());
      if (const auto node = session.WholeNode(); node.ok())
        AddAll((*node)->UnavailableDrivers(), response->mutable_unavailable_drivers());
      return absl::OkStatus();
    });
  }

  grpc::Status GetHealth(Context* context, const v1::HealthRequest* /*request*/,
                         v1::Health* response) override {
    return Serve(gate_, *context, [&](const Session& session) {
      *response = HealthOf(session);
      return absl::OkStatus();
    });
  }

  grpc::Status WatchHealth(Context* context, const v1::HealthRequest* /*request*/,
                           grpc::ServerWriter<v1::Health>* writer) override {
    std::optional<std::string> sent;
    // Every change of a chip's state comes with an event, which ends the wait at once.
    return Watch(*context, 0, [&](const Session& session, const std::vector<Event>& /*events*/) {
      const v1::Health health = HealthOf(session);
      std::string summary;
      for (const v1::ChipHealth& chip : health.chips()) {
        absl::StrAppend(&summary, chip.state(), " ", chip.resets(), " ", chip.reason(), "\n");
      }
      return std::exchange(sent, summary) == summary || writer->Write(health);
    });
  }

  grpc::Status ListEvents(Context* context, const v1::EventsRequest* request,
                          v1::Events* response) override {
    uint64_t after = request->after_sequence();
    return List(
        *context, [&](const Session& session) { return session.EventsAfter(after); },
        response->mutable_events());
  }

  grpc::Status WatchEvents(Context* context, const v1::EventsRequest* request,
                           grpc::ServerWriter<v1::Events>* writer) override {
    return Watch(*context, request->after_sequence(),
                 [&](const Session& /*session*/, const std::vector<Event>& events) {
                   v1::Events message;
                   AddAll(events, message.mutable_events());
                   return events.empty() || writer->Write(message);
                 });
  }

  grpc::Status ListJobs(Context* context, const v1::ListJobsRequest* /*request*/,
                        v1::ListJobsResponse* response) override {
    return List(*context, &Session::RecentJobs, response->mutable_jobs());
  }

  grpc::Status CreateVirtualDevice(Context* context, const v1::VirtualDevice* request,
                                   v1::VirtualDevice* response) override {
    const VirtualDevice device = {.name = request->name(),
                                  .chips = {request->chips().begin(), request->chips().end()},
                                  .memory_quota_bytes = request->memory_quota_bytes(),
                                  .owner = request->owner()};
    *response = ToApi(device);
    return Serve(gate_, *context,
                 [&](const Session& session) { return session.CreateVirtualDevice(device); });
  }

  grpc::Status DeleteVirtualDevice(Context* context, const v1::DeleteVirtualDeviceRequest* request,
                                   v1::DeleteVirtualDeviceResponse* response) override {
    response->set_name(request->name());
    return Serve(gate_, *context, [&](const Session& session) {
      return session.DeleteVirtualDevice(request->name());
    });
  }

  grpc::Status ListVirtualDevices(Context* context,
                                  const v1::ListVirtualDevicesRequest* /*request*/,
                                  v1::ListVirtualDevicesResponse* response) override {
    return List(*context, &Session::VirtualDevices, response->mutable_virtual_devices());
  }

  grpc::Status Cordon(Context* context, const v1::Target* target, v1::Health* response) override {
    return Maintain(*context, &Session::Cordon, *target, response);
  }
  grpc::Status Drain(Context* context, const v1::Target* target, v1::Health* response) override {
    return Maintain(*context, &Session::Drain, *target, response);
  }
  grpc::Status Uncordon(Context* context, const v1::Target* target, v1::Health* response) override {
    return Maintain(*context, &Session::Uncordon, *target, response);
  }
  grpc::Status Reset(Context* context, const v1::Target* target, v1::Health* response) override {
    return Maintain(*context, &Session::Reset, *target, response);
  }

 private:
  template <typename Fetch, typename Messages>
  grpc::Status List(const Context& context, const Fetch& fetch, Messages* out) const {
    return Serve(gate_, context, [&](const Session& session) {
      AddAll(std::invoke(fetch, session), out);
      return absl::OkStatus();
    });
  }

  grpc::Status Maintain(const Context& context,
                        absl::Status (Session::*change)(const std::string&) const,
                        const v1::Target& target, v1::Health* health) const {
    return Serve(gate_, context, [&](const Session& session) {
      BERTH_RETURN_IF_ERROR((session.*change)(target.name()));
      *health = HealthOf(session);
      return absl::OkStatus();
    });
  }

  // Calls `notify` with each batch of new events, and at intervals with none. The caller is
  // admitted each time, so that a watch ends with its credential.
  template <typename Notify>
  grpc::Status Watch(const Context& context, uint64_t after, const Notify& notify) const {
    grpc::Status status;
    while (status.ok()) {
      status = Serve(gate_, context, [&](const Session& session) {
        if (gate_.has_drained()) return absl::UnavailableError("the server is shutting down");
        const std::vector<Event> events = session.EventsAfter(after, kPollInterval);
        return context.IsCancelled() || !notify(session, events)
                   ? absl::CancelledError("the client left")
                   : absl::OkStatus();
      });
    }
    return status;
  }

  const Gate& gate_;
};

class FaultsService final : public v1::Faults::Service {
 public:
  explicit FaultsService(const Gate& gate) : gate_(gate) {}

  grpc::Status Inject(Context* context, const v1::Fault* request, v1::Fault* response) override {
    *response = *request;
    return Serve(gate_, *context, [&](const Session& session) {
      return session.InjectFault(request->chip(), request->kind(), request->after_jobs());
    });
  }

 private:
  const Gate& gate_;
};

}  // namespace

void AddServices(const Gate& gate, bool allows_faults, GrpcListener& listener) {
  listener.Add(std::make_unique<BerthService>(gate));
  listener.Add(oip::NewService(gate));
  if (allows_faults) listener.Add(std::make_unique<FaultsService>(gate));
}

}  // namespace berth
