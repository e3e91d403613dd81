#include "server/kubelet/node_provisioner.h"

#include <sys/stat.h>

#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_format.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"
#include "server/grpc_listener.h"
#include "server/http/openai.h"
#include "server/limits.h"
#include "server/proxy/pod_sockets.h"
#include "server/service.h"

namespace berth::kubelet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRecordName = "leases.json";

absl::Status SetMode(const fs::path& path, mode_t mode) {
  if (chmod(path.c_str(), mode) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot set the mode of " + Quoted(path.native()));
}

Ids ReadIds(const Json& list) {
  Ids ids;
  for (const Json& id : list.Elements()) ids.insert(id.String());
  return ids;
}

}  // namespace

class NodeProvisioner::Sockets {
 public:
  Sockets(const Gate& node, const std::string& name, fs::path folder)
      : folder_(std::move(folder)),
        admin_gate_(node, {name, Role::kAdmin, name}),
        client_gate_(node, {name, Role::kInference, name}) {}

  ~Sockets() {
    Close({});
    http_.reset();
    RemoveFiles();
  }

  absl::Status Start() {
    RemoveFiles();
    admin_.Serve(admin_gate_, GrpcServices(/*allows_faults=*/false));
    grpc_.Serve(client_gate_, GrpcServices(/*allows_faults=*/false));
    BERTH_RETURN_IF_ERROR(grpc_.Start(folder_ / kPodGrpcSocket));
    BERTH_ASSIGN_OR_RETURN(const Address http,
                           Address::Resolve((folder_ / kPodHttpSocket).native()));
    BERTH_ASSIGN_OR_RETURN(http_,
                           http::Listener::Start(client_gate_, http, {}, http::OpenAiRoutes()));
    BERTH_RETURN_IF_ERROR(admin_.Start(folder_ / kPodAdminSocket));
    // A pod may run as any user. Other users of the host cannot enter the folder above.
    for (const std::string_view name : {kPodGrpcSocket, kPodHttpSocket, kPodAdminSocket})
      BERTH_RETURN_IF_ERROR(SetMode(folder_ / name, 0666));
    return absl::OkStatus();
  }

  void Close(std::chrono::milliseconds patience) {
    admin_.Close(patience);
    grpc_.Close(patience);
  }

  bool has_been_called() const { return admin_gate_.has_admitted() || client_gate_.has_admitted(); }

 private:
  void RemoveFiles() const {
    std::error_code ignored;
    for (const std::string_view name : {kPodGrpcSocket, kPodHttpSocket, kPodAdminSocket})
      fs::remove(folder_ / name, ignored);
  }

  const fs::path folder_;
  const Gate admin_gate_;
  const Gate client_gate_;
  GrpcListener admin_;
  GrpcListener grpc_;
  std::unique_ptr<http::Listener> http_;
};

NodeProvisioner::NodeProvisioner(Runtime& runtime, const Gate& gate, fs::path folder,
                                 std::string_view kind)
    : runtime_(runtime), gate_(gate), folder_(std::move(folder)), kind_(kind) {}

NodeProvisioner::~NodeProvisioner() {
  for (const auto& [name, sockets] : sockets_) sockets->Close(kClosingTime);
}

absl::StatusOr<std::vector<Lease>> NodeProvisioner::Read() const {
  BERTH_RETURN_IF_ERROR(CreateFolders(folder_));
  BERTH_RETURN_IF_ERROR(SetMode(folder_, 0700));
  std::vector<Lease> leases;
  if (!Exists(folder_ / kRecordName)) return leases;
  BERTH_ASSIGN_OR_RETURN(const Json record, Json::Read(folder_ / kRecordName));
  if (record["format_version"].Integer(1, INT32_MAX) > kFormatVersion)
    record["format_version"].Reject("which is from a newer Berth");
  for (const Json& entry : record["leases"].Elements()) {
    leases.push_back({entry["name"].String(), ReadIds(entry["ids"]), ReadIds(entry["chips"]),
                      entry["open"].Bool()});
    if (!CheckName("lease", leases.back().name).ok()) entry["name"].Reject("which is no name");
  }
  BERTH_RETURN_IF_ERROR(record.status());
  return leases;
}

absl::Status NodeProvisioner::Save(const std::vector<Lease>& leases) {
  nlohmann::json list = nlohmann::json::array();
  for (const Lease& lease : leases) {
    list.push_back({{"name", lease.name},
                    {"ids", lease.ids},
                    {"chips", lease.chips},
                    {"open", lease.is_open}});
  }
  const nlohmann::json record = {{"format_version", kFormatVersion}, {"leases", list}};
  return WriteFile(folder_ / kRecordName, record.dump(1) + "\n");
}

std::string NodeProvisioner::NewName() {
  std::random_device random;
  return absl::StrFormat("%s-%08x%04x", kind_, random(), random() & 0xFFFF);
}

std::optional<VirtualDevice> NodeProvisioner::DeviceOf(const Lease& lease) const {
  for (const VirtualDevice& device : runtime_.VirtualDevices()) {
    if (device.name == lease.name) return device;
  }
  return std::nullopt;
}

absl::Status NodeProvisioner::Open(const Lease& lease) {
  if (!DeviceOf(lease)) {
    BERTH_RETURN_IF_ERROR(
        runtime_.CreateVirtualDevice({.name = lease.name,
                                      .chips = {lease.chips.begin(), lease.chips.end()},
                                      .owner = lease.name,
                                      .exclusive = true,
                                      .labels = {{"kind", kind_}}}));
  }
  if (sockets_.contains(lease.name)) return absl::OkStatus();
  BERTH_RETURN_IF_ERROR(CreateFolders(folder_ / lease.name));
  BERTH_RETURN_IF_ERROR(SetMode(folder_ / lease.name, 0755));
  auto sockets = std::make_unique<Sockets>(gate_, lease.name, folder_ / lease.name);
  BERTH_RETURN_IF_ERROR(sockets->Start());
  sockets_[lease.name] = std::move(sockets);
  return absl::OkStatus();
}

absl::Status NodeProvisioner::Close(const Lease& lease) {
  // This ends the pod's calls, so that it loads nothing more and no unload has to wait.
  sockets_.erase(lease.name);
  for (const ModelReport& model : runtime_.Models()) {
    if (model.virtual_device != lease.name) continue;
    const absl::Status status = runtime_.Unload(model.name);
    if (!absl::IsNotFound(status)) BERTH_RETURN_IF_ERROR(status);
  }
  std::error_code error;
  if (gate_.uploads() != nullptr) fs::remove_all(gate_.uploads()->FolderOf(lease.name), error);
  if (error) return absl::InternalError("cannot delete a pod's uploads: " + error.message());
  return DeviceOf(lease) ? runtime_.DeleteVirtualDevice(lease.name) : absl::OkStatus();
}

void NodeProvisioner::RemoveFolder(const Lease& lease) {
  std::error_code ignored;
  fs::remove_all(folder_ / lease.name, ignored);
}

bool NodeProvisioner::HasBeenCalled(const Lease& lease) {
  const auto found = sockets_.find(lease.name);
  return found != sockets_.end() && found->second->has_been_called();
}

void NodeProvisioner::NamePod(const Lease& lease, const std::string& pod) {
  std::optional<VirtualDevice> device = DeviceOf(lease);
  if (device && device->labels["pod"] != Printable(pod))
    runtime_.SetLabels(lease.name, {{"pod", pod}}).IgnoreError();
}

}  // namespace berth::kubelet
