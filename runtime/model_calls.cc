// The control calls that load and unload models.

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/changes.h"
#include "runtime/control_calls.h"

namespace berth {
namespace {

using control::Instant;
using control::ModelVersion;
using control::NodeState;
using control::VersionId;
using Servables = Controller::Servables;

bool IsBusy(const NodeState& node, const std::string& name, const Scope& scope) {
  const ModelVersion* version = control::LookUp(node, name, scope);
  return version != nullptr && node.models().at(version->spec.name).is_busy();
}

const ModelVersion* Find(const NodeState& node, std::optional<VersionId> id) {
  const auto found = id ? node.versions().find(*id) : node.versions().end();
  return found != node.versions().end() ? &found->second : nullptr;
}

// Whether it is retiring, and has memory that is still expected back.
bool IsLeaving(const NodeState& node, const ModelVersion* version) {
  if (version == nullptr) return false;
  const auto entry = node.models().find(version->spec.name);
  return entry != node.models().end() && entry->second.leaving == version->id;
}

// Whether it gave way to a replacement that was refused, and is on its way back.
bool IsBeingPutBack(const NodeState& node, const ModelVersion* version) {
  if (version == nullptr || version->role != ModelVersion::Role::kCurrent ||
      version->ShownState() != ModelState::kRecovering)
    return false;
  const control::Replica* replica = version->Newest(/*is_helper=*/false);
  return replica == nullptr || std::ranges::all_of(replica->chips(), [&](ChipIndex chip) {
           return node.chips()[chip].condition == control::ChipStatus::Condition::kHealthy;
         });
}

bool HasEnded(const NodeState& node, VersionId load, std::optional<VersionId> predecessor) {
  const ModelVersion* version = Find(node, load);
  const ModelVersion* old = Find(node, predecessor);
  if (version == nullptr || version->role == ModelVersion::Role::kRetiring)
    return !IsLeaving(node, version) && !IsBeingPutBack(node, old);
  return version->role == ModelVersion::Role::kCurrent &&
         (version->generation > 0 || version->is_stopped()) && !IsLeaving(node, old);
}

absl::StatusOr<ModelSpec> Complete(const NodeState& node, const LoadRequest& request) {
  const ModelVersion* old = control::LookUp(node, request.name, request.scope);
  const bool holds_answers =
      request.holds_answers.value_or(old != nullptr && old->spec.holds_answers);
  return control::CompleteLoad(node,
                               {.name = request.name,
                                .path = request.path,
                                .pinned_chips = request.chips,
                                .virtual_device = request.virtual_device,
                                .kv_tokens = request.kv_tokens,
                                .expert_budget_bytes = request.expert_budget_bytes,
                                .assist_chip = request.assist_chip,
                                .holds_answers = holds_answers},
                               request.replace, request.scope);
}

}  // namespace

absl::Status ControlCalls::AwaitTurn(const std::string& name, const Scope& scope,
                                     const Wait& wait) const {
  BERTH_RETURN_IF_ERROR(
      controller_.Await(wait, "an earlier load or unload of that name had ended",
                        [&](const NodeState& node) { return !IsBusy(node, name, scope); }));
  return is_closed_ ? absl::UnavailableError("the server is shutting down") : absl::OkStatus();
}

absl::StatusOr<ControlCalls::Started> ControlCalls::StartLoad(const LoadRequest& request) {
  absl::StatusOr<ModelSpec> spec;
  bool is_busy = false;
  bool replaces = false;
  controller_.Read([&](const NodeState& node, const Servables&) {
    is_busy = IsBusy(node, request.name, request.scope);
    spec = Complete(node, request);
    replaces = spec.ok() && node.models().contains(spec->name);
  });
  if (is_busy) return Started();
  BERTH_RETURN_IF_ERROR(spec.status());
  absl::StatusOr<std::shared_ptr<Servable>> servable = controller_.Open(*spec);
  absl::Status status = servable.status();
  // A damaged file must be found before the old model can be asked to give way.
  if (status.ok() && replaces) status = (*servable)->interface().calbin()->VerifyContents();
  if (!status.ok()) {
    controller_.events().Publish({.kind = "load_failed",
                                  .subject = spec->name,
                                  .message = std::string(status.message()),
                                  .is_warning = true,
                                  .owner = spec->owner});
    return status;
  }

  Started started;
  const MutexLock lock(change_mutex_);
  controller_.Change([&](NodeState& node, Servables& servables, Instant) {
    const absl::StatusOr<ModelSpec> again = Complete(node, request);
    if (IsBusy(node, request.name, request.scope) || !again.ok() || *again != *spec) return;
    started = {*servable, node.AddCandidate((*servable)->spec(), (*servable)->shape()),
               node.models().at(spec->name).current};
    started.servable->version = started.version;
    servables[started.version] = started.servable;
  });
  return started;
}

absl::Status ControlCalls::Load(const LoadRequest& request, const Wait& wait) {
  Started started;
  while (started.servable == nullptr) {
    BERTH_RETURN_IF_ERROR(AwaitTurn(request.name, request.scope, wait));
    BERTH_ASSIGN_OR_RETURN(started, StartLoad(request));
  }
  absl::Status refusal;
  BERTH_RETURN_IF_ERROR(controller_.Await(
      wait, "the load had ended. It goes on: see `berth models`", [&](const NodeState& node) {
        refusal = started.servable->refusal;
        return HasEnded(node, started.version, started.predecessor);
      }));
  return refusal;
}

absl::Status ControlCalls::Unload(const std::string& name, const Scope& scope, const Wait& wait) {
  std::optional<VersionId> leaving;
  while (!leaving) {
    BERTH_RETURN_IF_ERROR(AwaitTurn(name, scope, wait));
    const MutexLock lock(change_mutex_);
    absl::Status status;
    std::string node_name;
    controller_.Read([&](const NodeState& node, const Servables&) {
      const absl::StatusOr<const ModelVersion*> version = control::FindModel(node, name, scope);
      status = version.status();
      if (status.ok() && !IsBusy(node, name, scope)) node_name = (*version)->spec.name;
    });
    BERTH_RETURN_IF_ERROR(status);
    if (node_name.empty()) continue;
    state::Change change;
    change.add_removed_models(node_name);
    BERTH_RETURN_IF_ERROR(controller_.writer().Save(change));
    controller_.Change(
        [&](NodeState& node, Servables&, Instant now) { leaving = node.Retire(node_name, now); });
  }
  return controller_.Await(
      wait, "the model's memory was free. The unload goes on",
      [&](const NodeState& node) { return !IsLeaving(node, Find(node, leaving)); });
}

}  // namespace berth
