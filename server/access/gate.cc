// Admitting callers, and what they may do.

#include "server/access/gate.h"

#include <algorithm>

#include "base/sha.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/request_id.h"

namespace berth {
namespace {

template <typename... Parts>
absl::Status Denied(const Parts&... parts) {
  return Error(absl::StatusCode::kPermissionDenied, parts...);
}

std::string AccountNameOf(const Caller& caller) {
  if (caller.owner) return "the owner " + Quoted(*caller.owner);
  return caller.name.empty() ? "the server's user" : "the credential " + Quoted(caller.name);
}

}  // namespace

Gate::Gate(Runtime& runtime, ModelRoots roots, std::shared_ptr<Uploads> uploads,
           std::optional<Credentials> credentials, OwnerLimits limits, AccessLog* access_log)
    : node_(*this),
      runtime_(runtime),
      roots_(std::move(roots)),
      uploads_(std::move(uploads)),
      events_(std::make_shared<EventFeed>(runtime)),
      accounts_(std::make_shared<Accounts>(limits)),
      calls_(std::make_shared<CallLog>(std::bind_front(&Runtime::Note, &runtime), access_log)) {
  if (credentials) SetCredentials(*std::move(credentials));
  CollectUploads();
}

Gate::Gate(const Gate& node, Caller caller)
    : node_(node),
      runtime_(node.runtime_),
      roots_(node.roots_),
      uploads_(node.uploads_),
      pod_(std::move(caller)),
      events_(node.events_),
      accounts_(node.accounts_),
      calls_(node.calls_) {}

void Gate::SetCredentials(Credentials credentials) {
  const MutexLock lock(mutex_);
  credentials_ = std::make_shared<const Credentials>(std::move(credentials));
}

absl::StatusOr<Session> Gate::Admit(const Evidence& evidence) const {
  if (evidence.is_from_web_page)
    return Denied("this server does not answer web pages, and the request looks like one's");
  if (pod_) {
    has_admitted_ = true;
    return Session(*this, *pod_, "its pod's socket", evidence.request_id);
  }
  const std::shared_ptr<const Credentials> credentials = this->credentials();
  BERTH_ASSIGN_OR_RETURN(Caller caller, credentials != nullptr ? credentials->Identify(evidence)
                                                               : Caller{.role = Role::kAdmin});
  return Session(*this, std::move(caller),
                 evidence.is_on_socket ? "the unix socket" : evidence.peer, evidence.request_id);
}

absl::Status Gate::Readiness() const {
  if (node_.is_draining_) return absl::UnavailableError("the server is shutting down");
  if (!pod_) return runtime_.AwaitStoredModels({.deadline = Time()});
  const std::vector<ModelReport> models = Session(*this, *pod_, "").Models();
  for (const ModelReport& model : models) {
    if (model.state == ModelState::kReady || model.state == ModelState::kStandby ||
        model.is_waking())
      continue;
    return Error(absl::StatusCode::kUnavailable, "the model ", Quoted(model.name), " is ",
                 NameOf(model.state));
  }
  return models.empty() ? absl::UnavailableError("the pod has no model") : absl::OkStatus();
}

bool Gate::IsServing() const {
  return (pod_ && pod_->role == Role::kAdmin ? node_ : *this).Readiness().ok();
}

void Gate::StopBeingReady() {
  is_draining_ = true;
  events_->WakeAll();
}

void Gate::Drain(std::chrono::milliseconds timeout) {
  runtime_.Shutdown(timeout);
  has_drained_ = true;
  events_->Stop();
}

void Gate::CollectUploads() const {
  if (uploads_ == nullptr) return;
  uploads_->replaced().Collect([&] {
    std::vector<ModelFile> files;
    for (const ModelReport& model : runtime_.Models()) files.push_back({model.path, model.digest});
    return files;
  });
}

Session::Session(const Gate& gate, Caller caller, std::string peer, std::string request_id)
    : gate_(gate),
      runtime_(gate.runtime_),
      caller_(std::move(caller)),
      peer_(std::move(peer)),
      request_id_(std::move(request_id)),
      account_(gate.accounts_->Find(AccountNameOf(caller_))) {}

Session Session::WithRequestId(const std::string& id) const {
  Session copy = *this;
  if (IsRequestId(id)) copy.request_id_ = id;
  return copy;
}

absl::Status Session::Need(Role role) const {
  if (caller_.role >= role) return absl::OkStatus();
  return Denied("that takes the role ", NameOf(role), ", and ", Quoted(caller_.name), " has ",
                NameOf(caller_.role));
}

absl::StatusOr<const Runtime*> Session::WholeNode() const {
  if (!caller_.owner) return &runtime_;
  return Denied("that concerns the whole node, and ", Quoted(caller_.name),
                " is confined to the virtual devices of ", Quoted(*caller_.owner));
}

absl::StatusOr<ModelSignature> Session::Describe(const std::string& model) const {
  return runtime_.Describe(model, caller_.owner);
}

Session::Started Session::Generate(const std::string& model, GenerateRequest request) const {
  BERTH_RETURN_IF_ERROR(Need(Role::kInference));
  // No caller can name another's prefixes. An owner that is too long stays, to be refused.
  if (request.owner.size() <= kMaxOwnerBytes)
    request.owner = Sha256Hex(Sha256Hex(caller_.name) + request.owner);
  return runtime_.Generate(model, request, caller_.owner, request_id_);
}

Session::Started Session::Infer(const std::string& model, std::span<const HostTensor> inputs,
                                Urgency urgency) const {
  BERTH_RETURN_IF_ERROR(Need(Role::kInference));
  return runtime_.Infer(model, inputs, urgency, caller_.owner, request_id_);
}

Session::Started Session::Embed(const std::string& model, const EmbedRequest& request) const {
  BERTH_RETURN_IF_ERROR(Need(Role::kInference));
  return runtime_.Embed(model, request, caller_.owner, request_id_);
}

Session::Started Session::Classify(const std::string& model, const ClassifyRequest& request) const {
  BERTH_RETURN_IF_ERROR(Need(Role::kInference));
  return runtime_.Classify(model, request, caller_.owner, request_id_);
}

void Session::Note(std::string_view kind, std::string_view subject, std::string_view what) const {
  constexpr size_t kLongest = 500;
  Event event = {.kind = std::string(kind),
                 .subject = std::string(subject.substr(0, kLongest)),
                 .message = absl::StrCat(caller_.name.empty() ? "a caller" : Quoted(caller_.name),
                                         " at ", peer_, " ", what.substr(0, kLongest)),
                 .owner = caller_.owner.value_or("")};
  if (!request_id_.empty()) event.requests = {request_id_};
  runtime_.Note(std::move(event));
}

// The event comes first, so that it is saved with the change, and logged even if that kills the
// server.
absl::Status Session::Change(std::string_view subject, std::string_view action,
                             const std::function<absl::Status()>& change) const {
  BERTH_RETURN_IF_ERROR(Need(Role::kAdmin));
  Note("requested", subject, absl::StrCat("asked to ", action));
  absl::Status status = change();
  if (!status.ok()) Note("request_failed", subject, absl::StrCat("was told: ", status.message()));
  return status;
}

absl::Status Session::ChangeNode(std::string_view subject, std::string_view action,
                                 const std::function<absl::Status()>& change) const {
  BERTH_RETURN_IF_ERROR(WholeNode().status());
  return Change(subject, action, change);
}

ModelRoots Session::Roots() const {
  return gate_.uploads_ != nullptr ? gate_.roots_.After(gate_.uploads_->FolderOf(caller_.owner))
                                   : gate_.roots_;
}

absl::StatusOr<LoadRequest> Session::Locate(LoadRequest request) const {
  const std::string own_name = OwnName(request.name);
  // Before the name is used as a path.
  BERTH_RETURN_IF_ERROR(CheckName("model", own_name));
  request.scope = caller_.owner;
  if (request.path.empty() && request.replace) {
    if (const absl::StatusOr<ModelReport> loaded = Model(request.name); loaded.ok()) {
      request.path = loaded->path;
      // The operator may have loaded it from anywhere. An owner gains no way to read that file.
      if (!caller_.owner) return request;
    }
  }
  if (request.path.empty()) request.path = own_name + ".calbin";
  BERTH_ASSIGN_OR_RETURN(request.path, Roots().Resolve(request.path));
  return request;
}

absl::Status Session::Load(const LoadRequest& request, const Wait& wait) const {
  BERTH_RETURN_IF_ERROR(Need(Role::kAdmin));
  const absl::StatusOr<LoadRequest> located = Locate(request);
  const std::string action = absl::StrCat(
      request.replace ? "load or replace it from " : "load it from ",
      Quoted((located.ok() && request.path.empty() ? *located : request).path.native()));
  absl::Status status = Change(request.name, action, [&] {
    BERTH_RETURN_IF_ERROR(located.status());
    std::optional<ReplacedUploads::Hold> hold;
    if (gate_.uploads_ != nullptr) hold.emplace(gate_.uploads_->replaced(), located->path);
    return runtime_.Load(*located, wait);
  });
  if (request.replace) gate_.CollectUploads();
  return status;
}

absl::StatusOr<LoadForecast> Session::Forecast(LoadRequest request) const {
  BERTH_RETURN_IF_ERROR(Need(Role::kAdmin));
  BERTH_ASSIGN_OR_RETURN(request, Locate(std::move(request)));
  return runtime_.Forecast(request);
}

absl::Status Session::Rollback(RollbackRequest request, const Wait& wait) const {
  request.scope = caller_.owner;
  absl::Status status =
      Change(request.name, "roll it back", [&] { return runtime_.Rollback(request, wait); });
  gate_.CollectUploads();
  return status;
}

absl::Status Session::Unload(const std::string& name, const Wait& wait,
                             const std::string& if_digest) const {
  absl::Status status = Change(
      name, "unload it", [&] { return runtime_.Unload(name, caller_.owner, wait, if_digest); });
  gate_.CollectUploads();
  return status;
}

absl::StatusOr<Uploads*> Session::UploadStore() const {
  if (gate_.uploads_ != nullptr) return gate_.uploads_.get();
  return absl::FailedPreconditionError(
      "this server takes no uploads. Start it with --upload-dir FOLDER.");
}

absl::StatusOr<std::unique_ptr<IncomingUpload>> Session::BeginUpload(const Upload& upload) const {
  std::unique_ptr<IncomingUpload> incoming;
  BERTH_RETURN_IF_ERROR(Change(upload.name, "store an upload of " + FormatBytes(upload.size), [&] {
    BERTH_ASSIGN_OR_RETURN(Uploads * uploads, UploadStore());
    BERTH_RETURN_IF_ERROR(CheckName("upload", upload.name));
    gate_.CollectUploads();
    BERTH_ASSIGN_OR_RETURN(incoming,
                           uploads->Begin(caller_.owner, upload, std::chrono::steady_clock::now()));
    return absl::OkStatus();
  }));
  return incoming;
}

absl::Status Session::EndUpload(std::unique_ptr<IncomingUpload> incoming,
                                absl::Status outcome) const {
  if (outcome.ok()) outcome = incoming->Commit();
  const std::string name = incoming->upload().name;
  incoming.reset();
  gate_.CollectUploads();
  if (!outcome.ok()) Note("request_failed", name, absl::StrCat("was told: ", outcome.message()));
  return outcome;
}

absl::StatusOr<Upload> Session::DeleteUpload(const std::string& name) const {
  Upload deleted;
  BERTH_RETURN_IF_ERROR(Change(name, "delete its upload", [&] {
    BERTH_ASSIGN_OR_RETURN(const Uploads* uploads, UploadStore());
    BERTH_RETURN_IF_ERROR(CheckName("upload", name));
    for (const ModelReport& model : Models()) {
      if (model.path != uploads->PathOf(caller_.owner, name).native()) continue;
      return Error(absl::StatusCode::kFailedPrecondition, "the model ", Quoted(model.name),
                   " would need it after a restart. Unload that first.");
    }
    BERTH_ASSIGN_OR_RETURN(deleted, uploads->Delete(caller_.owner, name));
    return absl::OkStatus();
  }));
  return deleted;
}

absl::Status Session::CheckOwnsAlone(const std::string& target) const {
  const std::vector<DeviceReport> devices = runtime_.Devices();
  std::set<std::string> domains;
  for (const DeviceReport& device : devices) {
    for (const DeviceReport::Chip& chip : device.chips) {
      if (target == device.id || target == chip.id || target == chip.reset_domain)
        domains.insert(chip.reset_domain);
    }
  }
  Holdings own = OwnHoldings();
  for (const VirtualDevice& other : runtime_.VirtualDevices()) {
    if (other.owner == caller_.owner) continue;
    for (const std::string& chip : other.chips) own.chips.erase(chip);
  }
  const auto is_shared = [&](const ChipReport& chip) {
    return domains.contains(chip.reset_domain) &&
           (!own.chips.contains(chip.id) ||
            !std::ranges::all_of(
                chip.models, [&](const std::string& model) { return own.models.contains(model); }));
  };
  if (!domains.empty() && std::ranges::none_of(runtime_.Health(), is_shared))
    return absl::OkStatus();
  return Denied(Quoted(caller_.name), " may reset only a domain that its owner has alone, which ",
                Quoted(target), " is not");
}

absl::Status Session::Reset(const std::string& target, const Wait& wait) const {
  return Change(target, "reset it", [&] {
    if (caller_.owner) BERTH_RETURN_IF_ERROR(CheckOwnsAlone(target));
    return runtime_.ResetAndDiagnose(target, wait, caller_.owner);
  });
}

absl::StatusOr<Profile> Session::ProfileModel(const std::string& model,
                                              const ProfileRequest& request,
                                              const Wait& wait) const {
  absl::StatusOr<Profile> profile;
  BERTH_RETURN_IF_ERROR(Change(model, "profile it", [&] {
    profile = runtime_.ProfileModel(model, request, caller_.owner, wait);
    return profile.status();
  }));
  return profile;
}

absl::Status Session::CreateVirtualDevice(const VirtualDevice& device) const {
  return ChangeNode(device.name, "create it for the owner " + Quoted(device.owner),
                    [&] { return runtime_.CreateVirtualDevice(device); });
}

absl::Status Session::ChangeVirtualDevice(const VirtualDevice& device) const {
  return ChangeNode(device.name, "change it", [&] { return runtime_.ChangeVirtualDevice(device); });
}

absl::Status Session::DeleteVirtualDevice(const std::string& name) const {
  return ChangeNode(name, "delete it", [&] { return runtime_.DeleteVirtualDevice(name); });
}

absl::Status Session::Cordon(const std::string& target) const {
  return ChangeNode(target, "cordon it", [&] { return runtime_.Cordon(target); });
}

absl::Status Session::Drain(const std::string& target, const Wait& wait) const {
  return ChangeNode(target, "drain it", [&] { return runtime_.Drain(target, wait); });
}

absl::Status Session::Uncordon(const std::string& target, const Wait& wait) const {
  return ChangeNode(target, "uncordon it", [&] { return runtime_.Uncordon(target, wait); });
}

absl::StatusOr<Diagnosis> Session::Diagnose(const std::string& chip, DiagnosisLevel level,
                                            const Wait& wait) const {
  absl::StatusOr<Diagnosis> diagnosis;
  BERTH_RETURN_IF_ERROR(ChangeNode(chip, "diagnose it", [&] {
    diagnosis = runtime_.Diagnose(chip, level, wait);
    return diagnosis.status();
  }));
  return diagnosis;
}

absl::Status Session::InjectFault(const std::string& chip, const std::string& kind,
                                  uint32_t after_jobs) const {
  return ChangeNode(chip, "inject " + Quoted(kind),
                    [&] { return runtime_.InjectFault(chip, kind, after_jobs); });
}

}  // namespace berth
