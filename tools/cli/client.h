// The calls of the gRPC API, without gRPC's headers.

#ifndef BERTH_TOOLS_CLI_CLIENT_H_
#define BERTH_TOOLS_CLI_CLIENT_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/berth.pb.h"
#include "tools/cli/endpoint.h"

namespace berth::cli {

// Each call fails with a message that says so if the server is not there. Those that
// only read give up after a minute; the others wait for as long as the work takes.
// Thread-safe.
class Client {
 public:
  // Nothing is sent yet.
  explicit Client(const Endpoint& endpoint);
  ~Client();

  // After a failed call: whether there was no server, as opposed to one that went away.
  bool could_not_connect() const;

  absl::StatusOr<v1::Model> LoadModel(const v1::LoadModelRequest& request);
  absl::StatusOr<v1::UnloadModelResponse> UnloadModel(const v1::UnloadModelRequest& request);
  absl::StatusOr<v1::ListModelsResponse> ListModels();
  absl::StatusOr<v1::DryRunLoadResponse> DryRunLoad(const v1::LoadModelRequest& request);
  absl::StatusOr<v1::History> GetHistory(const v1::HistoryRequest& request);
  absl::StatusOr<v1::Model> Rollback(const v1::RollbackRequest& request);
  absl::StatusOr<v1::ApplyResponse> Apply(const v1::ApplyRequest& request);
  // `next` fills in each part, and the last one has the hash.
  absl::StatusOr<v1::Upload> UploadCalbin(const std::function<absl::Status(v1::UploadPart&)>& next);
  absl::StatusOr<v1::ListUploadsResponse> ListUploads();
  absl::StatusOr<v1::Upload> DeleteUpload(const v1::DeleteUploadRequest& request);
  absl::StatusOr<v1::Model> FindModel(const std::string& name);
  // That of the model's first chip.
  absl::StatusOr<v1::Device> DeviceOf(const v1::Model& model);
  // Hangs up, with kCancelled, if `consume` returns false.
  absl::Status Generate(const v1::GenerateRequest& request,
                        const std::function<bool(const v1::GenerateResponse&)>& consume);
  absl::StatusOr<v1::InferResponse> Infer(const v1::InferRequest& request);
  absl::StatusOr<v1::EmbedResponse> Embed(const v1::EmbedRequest& request);
  absl::StatusOr<v1::ClassifyResponse> Classify(const v1::ClassifyRequest& request);
  absl::StatusOr<v1::RerankResponse> Rerank(const v1::RerankRequest& request);

  absl::StatusOr<v1::ListDevicesResponse> ListDevices();
  absl::StatusOr<v1::Health> GetHealth();
  absl::StatusOr<v1::Events> ListEvents();
  absl::Status WatchEvents(const std::function<void(const v1::Events&)>& consume);
  absl::StatusOr<v1::ListJobsResponse> ListJobs();
  absl::StatusOr<v1::ListRequestsResponse> ListRequests(const v1::ListRequestsRequest& query);

  absl::StatusOr<v1::VirtualDevice> CreateVirtualDevice(const v1::VirtualDevice& request);
  absl::StatusOr<v1::DeleteVirtualDeviceResponse> DeleteVirtualDevice(
      const v1::DeleteVirtualDeviceRequest& request);
  absl::StatusOr<v1::ListVirtualDevicesResponse> ListVirtualDevices();

  absl::StatusOr<v1::Health> Cordon(const v1::Target& target);
  absl::StatusOr<v1::Health> Drain(const v1::Target& target);
  absl::StatusOr<v1::Health> Uncordon(const v1::Target& target);
  absl::StatusOr<v1::Health> Reset(const v1::Target& target);
  absl::StatusOr<v1::Diagnosis> Diagnose(const v1::DiagnoseRequest& request);
  absl::StatusOr<v1::Profile> ProfileModel(const v1::ProfileRequest& request);
  absl::StatusOr<v1::SupportDetails> GetSupportDetails();
  absl::StatusOr<v1::Fault> Inject(const v1::Fault& fault);

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

// Checks a calbin, and uploads it as `name`.
absl::StatusOr<v1::Upload> SendCalbin(Client& client, const std::string& name,
                                      const std::filesystem::path& path);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_CLIENT_H_
