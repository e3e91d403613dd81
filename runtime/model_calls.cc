// The control calls that load and unload models.

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/changes.h"
#include "runtime/control/eviction.h"
#include "runtime/control/follower_planner.h"
#include "runtime/control_calls.h"

namespace berth {
namespace {

using control::Instant;
using control::ModelVersion;
using control::NodeState;
using control::VersionId;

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
         (version->generation > 0 || version->is_stopped() || version->spec.is_on_demand) &&
         !IsLeaving(node, old) && control::HaveFollowersSettled(node, version->spec.name);
}

absl::Status CheckDigest(const ModelVersion* version, const std::string& expected) {
  if (expected.empty() || (version != nullptr && version->spec.digest == expected))
    return absl::OkStatus();
  return Error(absl::StatusCode::kFailedPrecondition,
               "nothing was changed, since the model's digest is not ", Quoted(expected), ": ",
               version != nullptr ? "it is " + version->spec.digest : "no model has that name");
}

absl::StatusOr<ModelSpec> Complete(const NodeState& node, const LoadRequest& request) {
  using enum control::Inheritance;
  const ModelVersion* old = control::LookUp(node, request.name, request.scope);
  BERTH_RETURN_IF_ERROR(CheckDigest(old, request.if_digest));
  if (request.most_drafts > kMaxDrafts)
    return Invalid("a model can speculate on at most ", kMaxDrafts, " tokens");
  const bool inherits = old != nullptr && request.inherits;
  return control::CompleteLoad(
      node,
      {.name = request.name,
       .path = request.path,
       .digest = request.digest,
       .pinned_chips = request.chips,
       .virtual_device = request.virtual_device,
       .kv_tokens = request.kv_tokens,
       .expert_budget_bytes = request.expert_budget_bytes,
       .assist_chip = request.assist_chip,
       .holds_answers = request.holds_answers.value_or(inherits && old->spec.holds_answers),
       .most_drafts = request.most_drafts.value_or(inherits ? old->spec.most_drafts : 0),
       .is_on_demand = request.is_on_demand.value_or(inherits && old->spec.is_on_demand),
       .replicas = request.replicas},
      request.replace, request.scope,
      !inherits        ? kNothing
      : request.unpins ? kAllButThePin
                       : kAll);
}

// Why a follower of the version that has just been loaded does not serve.
absl::Status FailureOfFollowers(const NodeState& node, const ModelVersion* leader) {
  if (leader == nullptr) return absl::OkStatus();
  for (const ModelVersion* one : node.ReplicasOf(leader->spec.name)) {
    if (one->spec.replica > 0 && one->is_stopped() && one->role == ModelVersion::Role::kCurrent)
      return Annotate(one->failure, absl::StrCat("the model serves, but not yet its replica ",
                                                 one->spec.replica + 1));
  }
  return absl::OkStatus();
}

// Those of the models, and with `counts_history` of their earlier revisions too.
KeptCalbins::Digests DigestsOf(const Controller& controller, bool counts_history) {
  KeptCalbins::Digests digests;
  controller.Read([&](const NodeState& node, const Servables&) {
    for (const auto& [id, version] : node.versions()) {
      if (version.role == ModelVersion::Role::kRetiring) continue;
      digests.insert(version.spec.digest);
      for (size_t i = 0; counts_history && i < version.spec.history.size(); ++i)
        digests.insert(version.spec.history[i].digest);
    }
  });
  return digests;
}

}  // namespace

absl::Status ControlCalls::AwaitTurn(const std::string& name, const Scope& scope,
                                     const Wait& wait) const {
  BERTH_RETURN_IF_ERROR(
      controller_.Await(wait, "an earlier load or unload of that name had ended",
                        [&](const NodeState& node) { return !IsBusy(node, name, scope); }));
  return is_closed_ ? absl::UnavailableError("the server is shutting down") : absl::OkStatus();
}

absl::StatusOr<LoadForecast> ControlCalls::Foresee(Servable& servable) {
  const control::Topology& topology = controller_.fleet().topology();
  LoadForecast forecast = {.digest = servable.spec().digest};
  std::map<std::string, control::Measurement> measurements;
  absl::StatusOr<std::vector<control::Site>> sites;
  while (true) {
    std::optional<ChipIndex> unmeasured;
    bool can_measure = false;
    controller_.Read([&](const NodeState& node, const Servables&) {
      control::Survey survey(node, std::chrono::system_clock::now());
      sites = control::ForeseeLoad(survey, servable.spec(), servable.shape(), measurements);
      if (sites.ok()) unmeasured = sites->back().unmeasured;
      can_measure = unmeasured && survey.IsUsable(*unmeasured);
    });
    if (!unmeasured) break;
    if (!can_measure)
      return Error(absl::StatusCode::kUnavailable, "the chip ", topology[*unmeasured].id,
                   " is recovering. Ask again.");
    BERTH_ASSIGN_OR_RETURN(measurements[topology[*unmeasured].device],
                           servable.Measure(controller_.fleet().chip(*unmeasured)));
  }
  forecast.refusal = sites.status();
  for (size_t i = 0; sites.ok() && i < sites->size(); ++i) {
    const control::Site& site = (*sites)[i];
    if (i < servable.spec().replicas)
      std::ranges::move(topology.Ids(site.chips), std::back_inserter(forecast.chips));
    for (const uint64_t bytes : site.bytes) forecast.memory_bytes += bytes;
  }
  return forecast;
}

absl::StatusOr<LoadForecast> ControlCalls::Forecast(const LoadRequest& request) {
  absl::StatusOr<ModelSpec> spec;
  controller_.Read(
      [&](const NodeState& node, const Servables&) { spec = Complete(node, request); });
  BERTH_RETURN_IF_ERROR(spec.status());
  BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Servable> servable, controller_.Open(*spec));
  return Foresee(*servable);
}

void ControlCalls::KeepForRollback(const Servable& old, const std::string& new_digest) {
  const MutexLock lock(history_mutex_);
  KeptCalbins::Digests in_use = DigestsOf(controller_, /*counts_history=*/false);
  in_use.insert(new_digest);
  const absl::Status status = controller_.kept().Keep(*old.interface().calbin(), in_use);
  if (status.ok()) return;
  controller_.events().Publish(
      {.kind = "history_not_kept",
       .subject = old.spec().name,
       .message = absl::StrCat("a rollback will need the old file, since it was not copied: ",
                               status.message()),
       .is_warning = true,
       .owner = old.spec().owner});
}

void ControlCalls::DeleteForgottenCalbins() {
  const MutexLock lock(history_mutex_);
  controller_.kept().DeleteAllBut(DigestsOf(controller_, /*counts_history=*/true));
}

absl::StatusOr<std::shared_ptr<Servable>> ControlCalls::OpenChecked(const ModelSpec& spec,
                                                                    const Servable* old) {
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<Servable> servable, controller_.Open(spec));
  if (old != nullptr || spec.is_on_demand)
    BERTH_RETURN_IF_ERROR(servable->interface().calbin()->VerifyContents());
  // The planner places one replica at a time, and one on demand only later.
  if (spec.replicas > 1 || spec.is_on_demand) {
    if (const auto forecast = Foresee(*servable); forecast.ok())
      BERTH_RETURN_IF_ERROR(forecast->refusal);
  }
  if (old != nullptr && old->spec().digest != servable->spec().digest)
    KeepForRollback(*old, servable->spec().digest);
  return servable;
}

absl::StatusOr<ControlCalls::Started> ControlCalls::StartLoad(const LoadRequest& request) {
  absl::StatusOr<ModelSpec> spec;
  bool is_busy = false;
  std::shared_ptr<Servable> old;
  controller_.Read([&](const NodeState& node, const Servables& servables) {
    is_busy = IsBusy(node, request.name, request.scope);
    spec = Complete(node, request);
    const ModelVersion* current = spec.ok() ? node.Current(spec->name) : nullptr;
    if (current != nullptr && servables.contains(current->id)) old = servables.at(current->id);
  });
  if (is_busy) return Started();
  BERTH_RETURN_IF_ERROR(spec.status());
  absl::StatusOr<std::shared_ptr<Servable>> servable = OpenChecked(*spec, old.get());
  if (const absl::Status& status = servable.status(); !status.ok()) {
    controller_.events().Publish({.kind = "load_failed",
                                  .subject = spec->name,
                                  .message = std::string(status.message()),
                                  .is_warning = true,
                                  .owner = spec->owner});
    return status;
  }

  Started started;
  const MutexLock lock(change_mutex_);
  controller_.Change([&](NodeState& node, Servables& servables, Instant now) {
    const absl::StatusOr<ModelSpec> again = Complete(node, request);
    if (IsBusy(node, request.name, request.scope) || !again.ok() || *again != *spec) return;
    ModelSpec whole = (*servable)->spec();
    control::AddHistory(node, whole, now);
    started = {*servable, node.AddCandidate(std::move(whole), (*servable)->shape()),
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
        refusal.Update(FailureOfFollowers(node, Find(node, started.version)));
        return HasEnded(node, started.version, started.predecessor);
      }));
  if (started.predecessor) DeleteForgottenCalbins();
  return refusal;
}

absl::Status ControlCalls::Rollback(const RollbackRequest& request, const Wait& wait) {
  BERTH_RETURN_IF_ERROR(AwaitTurn(request.name, request.scope, wait));
  absl::Status status;
  ModelSpec present;
  controller_.Read([&](const NodeState& node, const Servables&) {
    const absl::StatusOr<const ModelVersion*> version =
        control::FindModel(node, request.name, request.scope);
    status = version.ok() ? CheckDigest(*version, request.if_digest) : version.status();
    if (status.ok()) present = (*version)->spec;
  });
  BERTH_RETURN_IF_ERROR(status);
  const auto earlier = std::ranges::find(
      present.history, request.revision > 0 ? request.revision : present.revision - 1,
      &ModelSpec::revision);
  if (earlier == present.history.end()) {
    return Error(absl::StatusCode::kFailedPrecondition, "the model ", Quoted(request.name),
                 " has no ", request.revision > 0 ? "such " : "",
                 "earlier revision. See `berth history`.");
  }
  return Load({.name = request.name,
               .path = earlier->path,
               .chips = earlier->pinned_chips,
               .virtual_device = earlier->virtual_device,
               .kv_tokens = earlier->kv_tokens,
               .replace = true,
               .scope = request.scope,
               .expert_budget_bytes = earlier->expert_budget_bytes,
               .assist_chip = earlier->assist_chip,
               .holds_answers = earlier->holds_answers,
               .replicas = earlier->replicas,
               .is_on_demand = earlier->is_on_demand,
               .inherits = false,
               .if_digest = present.digest,
               .digest = earlier->digest,
               .most_drafts = earlier->most_drafts},
              wait);
}

absl::Status ControlCalls::Unload(const std::string& name, const Scope& scope, const Wait& wait,
                                  const std::string& if_digest) {
  std::optional<VersionId> leaving;
  std::string node_name;
  while (!leaving) {
    BERTH_RETURN_IF_ERROR(AwaitTurn(name, scope, wait));
    const MutexLock lock(change_mutex_);
    absl::Status status;
    controller_.Read([&](const NodeState& node, const Servables&) {
      const absl::StatusOr<const ModelVersion*> version = control::FindModel(node, name, scope);
      status = version.ok() ? CheckDigest(*version, if_digest) : version.status();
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
  DeleteForgottenCalbins();
  return controller_.Await(wait, "the model's memory was free. The unload goes on",
                           [&](const NodeState& node) {
                             return !IsLeaving(node, Find(node, leaving)) &&
                                    control::HaveFollowersSettled(node, node_name);
                           });
}

}  // namespace berth
