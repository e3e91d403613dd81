// The one way from a protocol to the runtime. A protocol gives the Gate what it knows of
// a call, and gets a Session that can do what that caller may, and sees what that caller may.

#ifndef BERTH_SERVER_ACCESS_GATE_H_
#define BERTH_SERVER_ACCESS_GATE_H_

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "runtime/runtime.h"
#include "server/access/call_log.h"
#include "server/access/credentials.h"
#include "server/access/event_feed.h"
#include "server/access/model_roots.h"
#include "server/access/uploads.h"
#include "server/admission/account.h"

namespace berth {

class Session;

// Thread-safe.
class Gate {
 public:
  // Without `credentials`, every caller is an admin. `uploads` and `access_log` may be null.
  Gate(Runtime& runtime, ModelRoots roots, std::shared_ptr<Uploads> uploads,
       std::optional<Credentials> credentials, OwnerLimits limits = {},
       AccessLog* access_log = nullptr);
  // For a pod's own socket, where every call is `caller`'s. `node` must outlive it.
  Gate(const Gate& node, Caller caller);

  absl::StatusOr<Session> Admit(const Evidence& evidence) const;
  bool has_admitted() const { return has_admitted_; }

  bool needs_credentials() const { return credentials() != nullptr; }
  // For calls from now on.
  void SetCredentials(Credentials credentials);

  // What probes are told, which anyone may know. A node is ready from when its stored models are
  // back until it shuts down, and a pod while it has models, all of them ready.
  absl::Status Readiness() const;
  // For grpc.health.v1. It is Readiness(), except that a pod's admin socket needs no model.
  bool IsServing() const;
  // For probes, from the first moment of a shutdown.
  void StopBeingReady();
  // Refuses new work, and lets requests finish for up to `timeout`. Call it before the runtime is
  // destroyed.
  void Drain(std::chrono::milliseconds timeout);
  bool has_drained() const { return node_.has_drained_; }

  // A protocol keeps an OpenCall for each call that needs a credential.
  CallLog& calls() const { return *calls_; }
  Uploads* uploads() const { return uploads_.get(); }
  // It also wakes its subscribers when a shutdown begins, and when the node has drained.
  EventFeed& events() const { return *events_; }

 private:
  std::shared_ptr<const Credentials> credentials() const {
    const MutexLock lock(mutex_);
    return credentials_;
  }
  // Deletes the old versions of uploads that no model serves any longer.
  void CollectUploads() const;

  friend class Session;

  const Gate& node_;  // This one, or else the one that it was made from.
  Runtime& runtime_;
  const ModelRoots roots_;
  const std::shared_ptr<Uploads> uploads_;
  const std::optional<Caller> pod_;
  const std::shared_ptr<EventFeed> events_;
  const std::shared_ptr<Accounts> accounts_;
  const std::shared_ptr<CallLog> calls_;
  mutable Mutex mutex_;
  std::shared_ptr<const Credentials> credentials_ ABSL_GUARDED_BY(mutex_);
  mutable std::atomic<bool> has_admitted_ = false;
  std::atomic<bool> is_draining_ = false;
  std::atomic<bool> has_drained_ = false;
};

// The Runtime's calls, for one caller. Each checks the role that it needs, and each change
// leaves an event that says who asked. Thread-safe.
class Session {
 public:
  using Started = absl::StatusOr<std::shared_ptr<Answer>>;

  const Caller& caller() const { return caller_; }
  // A copy whose requests go by `id`, unless that fails IsRequestId().
  Session WithRequestId(const std::string& id) const;

  absl::Status Need(Role role) const;
  // The limits and threads of the caller's owner. A credential with no owner has its own. A
  // protocol takes a permit from it before it reads a call's body.
  Account& account() const { return *account_; }

  // Any role. A confined caller gets its own part of the node: see session_views.cc.
  std::vector<ModelReport> Models() const;
  absl::StatusOr<ModelReport> Model(const std::string& name) const;
  absl::StatusOr<ModelSignature> Describe(const std::string& model) const;
  std::vector<DeviceReport> Devices() const;
  std::vector<ChipReport> Health() const;
  std::vector<VirtualDevice> VirtualDevices() const;
  // Moves `sequence` past those that it has looked at.
  std::vector<Event> EventsAfter(uint64_t& sequence) const;
  std::vector<TimelineEntry> RecentJobs() const;
  std::vector<RequestHistory> Requests() const;
  std::set<std::string> LoadableNames() const;
  absl::StatusOr<std::vector<Upload>> ListUploads() const;
  // For what cannot be divided among owners.
  absl::StatusOr<const Runtime*> WholeNode() const;

  // Inference.
  Started Generate(const std::string& model, GenerateRequest request) const;
  Started Infer(const std::string& model, std::span<const HostTensor> inputs,
                Urgency urgency) const;
  Started Embed(const std::string& model, const EmbedRequest& request) const;
  Started Classify(const std::string& model, const ClassifyRequest& request) const;

  // Admin. The path is among the caller's uploads or under a model root. An empty one is that of
  // the model that is replaced, or else NAME.calbin.
  absl::Status Load(const LoadRequest& request, const Wait& wait = {}) const;
  // The request with that file's whole path, and with the caller's scope.
  absl::StatusOr<LoadRequest> Locate(LoadRequest request) const;
  absl::StatusOr<LoadForecast> Forecast(LoadRequest request) const;
  absl::Status Rollback(RollbackRequest request, const Wait& wait = {}) const;
  absl::Status Unload(const std::string& name, const Wait& wait = {},
                      const std::string& if_digest = {}) const;
  // Every upload that begins must be given to EndUpload(), which commits it if `outcome` is OK.
  absl::StatusOr<std::unique_ptr<IncomingUpload>> BeginUpload(const Upload& upload) const;
  absl::Status EndUpload(std::unique_ptr<IncomingUpload> incoming, absl::Status outcome) const;
  absl::StatusOr<Upload> DeleteUpload(const std::string& name) const;
  absl::StatusOr<Profile> ProfileModel(const std::string& model, const ProfileRequest& request,
                                       const Wait& wait = {}) const;
  // A confined caller may reset only domains that are its alone.
  absl::Status Reset(const std::string& target, const Wait& wait = {}) const;

  // Admin, and not confined.
  absl::Status CreateVirtualDevice(const VirtualDevice& device) const;
  absl::Status ChangeVirtualDevice(const VirtualDevice& device) const;
  absl::Status DeleteVirtualDevice(const std::string& name) const;
  absl::Status Cordon(const std::string& target) const;
  absl::Status Drain(const std::string& target, const Wait& wait = {}) const;
  absl::Status Uncordon(const std::string& target, const Wait& wait = {}) const;
  absl::StatusOr<Diagnosis> Diagnose(const std::string& chip, DiagnosisLevel level,
                                     const Wait& wait = {}) const;
  absl::Status InjectFault(const std::string& chip, const std::string& kind,
                           uint32_t after_jobs) const;

 private:
  friend class Gate;
  // What a confined caller has.
  struct Holdings {
    std::set<std::string> chips;
    std::set<std::string> models;  // As the node calls them.
  };

  Session(const Gate& gate, Caller caller, std::string peer, std::string request_id = {});

  Holdings OwnHoldings() const;
  // The NAME of a model that the node may call "OWNER/NAME".
  static std::string OwnName(const std::string& model) {
    return model.substr(model.rfind('/') + 1);
  }
  ModelRoots Roots() const;
  absl::StatusOr<Uploads*> UploadStore() const;
  absl::Status CheckOwnsAlone(const std::string& target) const;
  void Note(std::string_view kind, std::string_view subject, std::string_view what) const;
  // `action` goes on from "asked to".
  absl::Status Change(std::string_view subject, std::string_view action,
                      const std::function<absl::Status()>& change) const;
  absl::Status ChangeNode(std::string_view subject, std::string_view action,
                          const std::function<absl::Status()>& change) const;

  const Gate& gate_;
  Runtime& runtime_;
  Caller caller_;
  std::string peer_;
  std::string request_id_;
  std::shared_ptr<Account> account_;
};

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_GATE_H_
