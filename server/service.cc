#include "server/service.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "base/host.h"
#include "base/status.h"
#include "base/utf8.h"
#include "proto/berth.grpc.pb.h"
#include "server/translation.h"

namespace berth {
namespace {

using Context = grpc::ServerContext;

// How soon a call that is waiting notices that its client has gone.
constexpr auto kPollInterval = std::chrono::milliseconds(100);

// A message travels in a header, which clients limit to 8 KiB after escaping.
grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kLongest = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          Printable(status.message().substr(0, kLongest))};
}

// So that the scheduler knows of the call's own deadline too.
Urgency WithDeadline(Urgency urgency, const Context& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  if (left < std::chrono::days(1))
    urgency.deadline = std::min<Time>(urgency.deadline, std::chrono::steady_clock::now() + left);
  return urgency;
}

// Passes on each part of an answer, and cancels it if the client leaves or `consume`
// returns false.
template <typename Consume>
absl::Status Relay(Context& context, const absl::StatusOr<std::shared_ptr<Answer>>& started,
                   const Consume& consume) {
  BERTH_RETURN_IF_ERROR(started.status());
  Answer& answer = **started;
  const absl::Cleanup cancel = [&] { answer.Cancel(); };
  while (true) {
    const std::optional<AnswerPart> part = answer.NextWithin(kPollInterval);
    if (part) BERTH_RETURN_IF_ERROR(part->status);
    if (part ? !consume(*part, answer) : context.IsCancelled())
      return absl::CancelledError("the client left");
    if (part && part->is_last) return absl::OkStatus();
  }
}

class BerthService final : public v1::Berth::Service {
 public:
  BerthService(Runtime& runtime, ModelRoots roots, const std::atomic<bool>& stopping)
      : runtime_(runtime), roots_(std::move(roots)), stopping_(stopping) {}

  grpc::Status LoadModel(Context* /*context*/, const v1::LoadModelRequest* request,
                         v1::Model* response) override {
    const auto path =
        roots_.Resolve(request->path().empty() ? request->name() + ".calbin" : request->path());
    if (!path.ok()) return ToGrpc(path.status());
    const absl::Status status =
        runtime_.Load({.name = request->name(),
                       .path = *path,
                       .chips = {request->chips().begin(), request->chips().end()},
                       .virtual_device = request->virtual_device(),
                       .kv_tokens = request->kv_tokens(),
                       .replace = request->replace()});
    for (const ModelReport& model : runtime_.Models()) {
      if (model.name == request->name()) *response = ToApi(model);
    }
    return ToGrpc(status);
  }

  grpc::Status UnloadModel(Context* /*context*/, const v1::UnloadModelRequest* request,
                           v1::UnloadModelResponse* response) override {
    response->set_name(request->name());
    return ToGrpc(runtime_.Unload(request->name()));
  }

  grpc::Status ListModels(Context* /*context*/, const v1::ListModelsRequest* /*request*/,
                          v1::ListModelsResponse* response) override {
    AddAll(runtime_.Models(), response->mutable_models());
    return grpc::Status::OK;
  }

  grpc::Status Generate(Context* context, const v1::GenerateRequest* request,
                        grpc::ServerWriter<v1::GenerateResponse>* writer) override {
    absl::StatusOr<GenerateRequest> translated = FromApi(*request);
    if (!translated.ok()) return ToGrpc(translated.status());
    translated->urgency = WithDeadline(translated->urgency, *context);
    return ToGrpc(Relay(*context, runtime_.Generate(request->model(), *translated),
                        [&](const AnswerPart& part, const Answer& answer) {
                          // The status can share the last message's packet.
                          if (!part.is_last) return writer->Write(ToApi(part, answer));
                          writer->WriteLast(ToApi(part, answer), {});
                          return true;
                        }));
  }

  grpc::Status Infer(Context* context, const v1::InferRequest* request,
                     v1::InferResponse* response) override {
    const absl::StatusOr<Urgency> urgency = FromApi(request->urgency());
    if (!urgency.ok()) return ToGrpc(urgency.status());
    std::vector<HostTensor> inputs;
    for (const v1::Tensor& tensor : request->inputs()) {
      absl::StatusOr<HostTensor> input = FromApi(tensor);
      if (!input.ok()) return ToGrpc(input.status());
      inputs.push_back(*std::move(input));
    }
    std::vector<HostTensor> outputs;
    const absl::Status status =
        Relay(*context, runtime_.Infer(request->model(), inputs, WithDeadline(*urgency, *context)),
              [&](const AnswerPart& part, const Answer& /*answer*/) {
                outputs = part.outputs;
                return true;
              });
    if (!status.ok()) return ToGrpc(status);
    for (const std::string& name : request->outputs()) {
      if (std::ranges::count(outputs, name, &HostTensor::name) > 0) continue;
      return ToGrpc(
          Invalid("the model has no output ", Quoted(name), ". `berth inspect` lists its ports."));
    }
    for (const HostTensor& output : outputs) {
      if (request->outputs().empty() || std::ranges::count(request->outputs(), output.name) > 0) {
        *response->add_outputs() = ToApi(output);
      }
    }
    return grpc::Status::OK;
  }

  grpc::Status Embed(Context* context, const v1::EmbedRequest* request,
                     v1::EmbedResponse* response) override {
    const absl::StatusOr<Urgency> urgency = FromApi(request->urgency());
    if (!urgency.ok()) return ToGrpc(urgency.status());
    return ToGrpc(Relay(*context,
                        runtime_.Embed(request->model(), {request->text(), request->truncate(),
                                                          WithDeadline(*urgency, *context)}),
                        [&](const AnswerPart& part, const Answer& answer) {
                          const auto values = ViewAs<float>(AsBytes(part.outputs[0].bytes));
                          response->mutable_embedding()->Add(values.begin(), values.end());
                          response->set_prompt_tokens(answer.prompt_tokens());
                          return true;
                        }));
  }

  grpc::Status ListDevices(Context* /*context*/, const v1::ListDevicesRequest* /*request*/,
                           v1::ListDevicesResponse* response) override {
    AddAll(runtime_.Devices(), response->mutable_devices());
    return grpc::Status::OK;
  }

  grpc::Status GetHealth(Context* /*context*/, const v1::HealthRequest* /*request*/,
                         v1::Health* response) override {
    return WithHealth(absl::OkStatus(), response);
  }

  grpc::Status WatchHealth(Context* context, const v1::HealthRequest* /*request*/,
                           grpc::ServerWriter<v1::Health>* writer) override {
    std::string sent;
    // Every change of a chip's state comes with an event, which ends the wait at once.
    return Watch(*context, 0, [&](const std::vector<Event>& /*events*/) {
      v1::Health health;
      WithHealth(absl::OkStatus(), &health);
      std::string summary;
      for (const v1::ChipHealth& chip : health.chips()) {
        absl::StrAppend(&summary, chip.state(), " ", chip.resets(), " ", chip.reason(), "\n");
      }
      return std::exchange(sent, summary) == summary || writer->Write(health);
    });
  }

  grpc::Status ListEvents(Context* /*context*/, const v1::EventsRequest* request,
                          v1::Events* response) override {
    AddAll(runtime_.EventsAfter(request->after_sequence()), response->mutable_events());
    return grpc::Status::OK;
  }

  grpc::Status WatchEvents(Context* context, const v1::EventsRequest* request,
                           grpc::ServerWriter<v1::Events>* writer) override {
    return Watch(*context, request->after_sequence(), [&](const std::vector<Event>& events) {
      v1::Events message;
      AddAll(events, message.mutable_events());
      return events.empty() || writer->Write(message);
    });
  }

  grpc::Status ListJobs(Context* /*context*/, const v1::ListJobsRequest* /*request*/,
                        v1::ListJobsResponse* response) override {
    AddAll(runtime_.RecentJobs(), response->mutable_jobs());
    return grpc::Status::OK;
  }

  grpc::Status CreateVirtualDevice(Context* /*context*/, const v1::VirtualDevice* request,
                                   v1::VirtualDevice* response) override {
    const VirtualDevice device = {.name = request->name(),
                                  .chips = {request->chips().begin(), request->chips().end()},
                                  .memory_quota_bytes = request->memory_quota_bytes(),
                                  .owner = request->owner()};
    *response = ToApi(device);
    return ToGrpc(runtime_.CreateVirtualDevice(device));
  }

  grpc::Status DeleteVirtualDevice(Context* /*context*/,
                                   const v1::DeleteVirtualDeviceRequest* request,
                                   v1::DeleteVirtualDeviceResponse* response) override {
    response->set_name(request->name());
    return ToGrpc(runtime_.DeleteVirtualDevice(request->name()));
  }

  grpc::Status ListVirtualDevices(Context* /*context*/,
                                  const v1::ListVirtualDevicesRequest* /*request*/,
                                  v1::ListVirtualDevicesResponse* response) override {
    AddAll(runtime_.VirtualDevices(), response->mutable_virtual_devices());
    return grpc::Status::OK;
  }

  grpc::Status Cordon(Context* /*context*/, const v1::Target* target,
                      v1::Health* response) override {
    return WithHealth(runtime_.Cordon(target->name()), response);
  }
  grpc::Status Drain(Context* /*context*/, const v1::Target* target,
                     v1::Health* response) override {
    return WithHealth(runtime_.Drain(target->name()), response);
  }
  grpc::Status Uncordon(Context* /*context*/, const v1::Target* target,
                        v1::Health* response) override {
    return WithHealth(runtime_.Uncordon(target->name()), response);
  }
  grpc::Status Reset(Context* /*context*/, const v1::Target* target,
                     v1::Health* response) override {
    return WithHealth(runtime_.Reset(target->name()), response);
  }

 private:
  grpc::Status WithHealth(const absl::Status& status, v1::Health* health) const {
    AddAll(runtime_.Health(), health->mutable_chips());
    health->set_server_memory_bytes(ResidentBytes());
    return ToGrpc(status);
  }

  // Calls `notify` with each batch of new events, and at intervals with none.
  template <typename Notify>
  grpc::Status Watch(Context& context, uint64_t after, const Notify& notify) const {
    while (!stopping_) {
      const std::vector<Event> events = runtime_.EventsAfter(after, kPollInterval);
      if (!events.empty()) after = events.back().sequence;
      if (context.IsCancelled() || !notify(events)) return grpc::Status::CANCELLED;
    }
    return {grpc::StatusCode::UNAVAILABLE, "the server is shutting down"};
  }

  Runtime& runtime_;
  ModelRoots roots_;
  const std::atomic<bool>& stopping_;
};

class FaultsService final : public v1::Faults::Service {
 public:
  explicit FaultsService(Runtime& runtime) : runtime_(runtime) {}

  grpc::Status Inject(Context* /*context*/, const v1::Fault* request,
                      v1::Fault* response) override {
    *response = *request;
    return ToGrpc(runtime_.InjectFault(request->chip(), request->kind(), request->after_jobs()));
  }

 private:
  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewBerthService(Runtime& runtime, ModelRoots roots,
                                               const std::atomic<bool>& stopping) {
  return std::make_unique<BerthService>(runtime, std::move(roots), stopping);
}

std::unique_ptr<grpc::Service> NewFaultsService(Runtime& runtime) {
  return std::make_unique<FaultsService>(runtime);
}

}  // namespace berth
