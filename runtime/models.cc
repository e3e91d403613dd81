#include "runtime/models.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/deployment.h"
#include "runtime/persistence.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace

// The right to operate on one name.
class Models::Turn {
 public:
  Turn(Models& models, std::string name) : models_(models), name_(std::move(name)) {
    std::unique_lock lock(models.node_.mutex);
    Gate& gate = models.gates_[name_];
    ++gate.operations;
    models.node_.changed.wait(lock, [&] { return !gate.busy; });
    gate.busy = true;
    status_ = models.closed() ? ShuttingDown() : absl::OkStatus();
  }
  Turn(const Turn&) = delete;

  ~Turn() {
    models_.node_.Update([&] {
      Gate& gate = models_.gates_[name_];
      gate.busy = false;
      if (--gate.operations == 0) models_.gates_.erase(name_);
    });
  }

  const absl::Status& status() const { return status_; }

 private:
  Models& models_;
  std::string name_;
  absl::Status status_;
};

std::shared_ptr<Deployment> Models::Current(const std::string& name) const {
  const std::lock_guard lock(node_.mutex);
  const auto found = node_.models.find(name);
  return found != node_.models.end() ? found->second.current : nullptr;
}

absl::StatusOr<Model> Models::Find(const std::string& name, const Scope& scope) const {
  const auto found = node_.models.find(name);
  if (found != node_.models.end() && node_.IsInScope(*found->second.current, scope))
    return found->second;
  std::vector<std::string_view> loaded;
  for (const auto& [other, model] : node_.models) {
    if (node_.IsInScope(*model.current, scope)) loaded.push_back(other);
  }
  return Error(absl::StatusCode::kNotFound, "there is no model ", Quoted(name), ". ",
               loaded.empty() ? "None is loaded: see `berth load`"
                              : "Loaded: " + absl::StrJoin(loaded, ", "),
               ".");
}

absl::StatusOr<ModelSignature> Models::Describe(const std::string& name, const Scope& scope) const {
  const std::lock_guard lock(node_.mutex);
  BERTH_ASSIGN_OR_RETURN(const Model model, Find(name, scope));
  if (!model.current->interface) return model.current->Unavailability();
  return model.current->interface->Signature();
}

absl::Status Models::Confine(LoadRequest& request) const {
  std::vector<std::string> own;
  for (const auto& [name, device] : node_.virtual_devices) {
    if (device.owner == request.scope) own.push_back(name);
  }
  if (request.virtual_device.empty() && own.size() == 1) request.virtual_device = own[0];
  if (std::ranges::count(own, request.virtual_device) > 0) return absl::OkStatus();
  return Error(absl::StatusCode::kPermissionDenied, "a model of ", Quoted(request.scope.value()),
               " must go on a virtual device of that owner's. ",
               own.empty() ? "There is none" : "Name one of: " + absl::StrJoin(own, ", "), ".");
}

absl::StatusOr<LoadRequest> Models::Complete(LoadRequest request, const Deployment* old) const {
  const std::lock_guard lock(node_.mutex);
  if (old != nullptr) {
    const bool is_own = node_.IsInScope(*old, request.scope);
    if (!request.replace || !is_own) {
      return Error(absl::StatusCode::kAlreadyExists, "a model called ", Quoted(request.name),
                   " is already loaded. Choose another name",
                   is_own ? ", unload it, or use --replace." : ".");
    }
    if (request.chips.empty() && request.virtual_device.empty()) {
      request.chips = old->request.chips;
      request.virtual_device = old->request.virtual_device;
    }
    if (request.kv_tokens == 0) request.kv_tokens = old->request.kv_tokens;
  }
  if (request.scope) BERTH_RETURN_IF_ERROR(Confine(request));
  const auto device = node_.virtual_devices.find(request.virtual_device);
  if (device != node_.virtual_devices.end() && device->second.exclusive && !request.scope) {
    return Error(absl::StatusCode::kPermissionDenied, "the virtual device ", Quoted(device->first),
                 " is a pod's, and takes only what that pod loads");
  }
  return request;
}

absl::Status Models::Load(const LoadRequest& request) {
  BERTH_RETURN_IF_ERROR(
      CheckName("model", request.virtual_device.empty()
                             ? std::string_view(request.name)
                             : absl::StripPrefix(request.name, request.virtual_device + "/")));
  const Turn turn(*this, request.name);
  BERTH_RETURN_IF_ERROR(turn.status());
  const std::shared_ptr<Deployment> old = Current(request.name);
  BERTH_ASSIGN_OR_RETURN(const LoadRequest whole, Complete(request, old.get()));
  const auto fresh = CreateDeployment(node_, whole);
  absl::Status status = fresh.status();
  if (status.ok()) status = old != nullptr ? Replace(old, *fresh) : Add(*fresh);
  if (!status.ok()) node_.events.Warn("load_failed", request.name, status.message());
  return status;
}

absl::Status Models::Add(const std::shared_ptr<Deployment>& fresh) {
  const std::lock_guard control(node_.control);
  return Install(fresh);
}

absl::Status Models::Install(const std::shared_ptr<Deployment>& fresh) {
  const std::string& name = fresh->request.name;
  bool is_new = false;
  fresh->wants_chips = true;
  node_.Update([&] {
    node_.deployments.push_back(fresh);
    // A new name shows its progress at once. An old one goes on with what it has.
    is_new = node_.models.try_emplace(name, Model{fresh}).second;
  });
  reconciler_.Reconcile();
  absl::Status status = fresh->failure;
  if (status.ok()) {
    // No request may reach a deployment whose load can still be refused.
    status = SaveState(node_, /*installing=*/fresh.get());
  }
  if (status.ok()) {
    node_.Update([&] { node_.models[name] = {.current = fresh, .durable = true}; });
    return status;
  }
  if (is_new) node_.Update([&] { node_.models.erase(name); });
  Remove(fresh);
  return status;
}

absl::Status Models::Replace(const std::shared_ptr<Deployment>& old,
                             const std::shared_ptr<Deployment>& fresh) {
  {
    std::unique_lock control(node_.control);
    const absl::Status beside = FindSite(node_, *fresh).status();
    if (absl::IsResourceExhausted(beside)) {
      BERTH_RETURN_IF_ERROR(FindSite(node_, *fresh, /*leaving=*/old.get()).status());
      control.unlock();
      return SwapInPlace(old, fresh);
    }
    BERTH_RETURN_IF_ERROR(Install(fresh));
  }
  Drain(*old, Clock::now() + node_.options.replace_timeout, "the model was replaced");
  const std::lock_guard control(node_.control);
  Remove(old);
  return absl::OkStatus();
}

absl::Status Models::SwapInPlace(const std::shared_ptr<Deployment>& old,
                                 const std::shared_ptr<Deployment>& fresh) {
  // A damaged file must be found before the old model gives way.
  BERTH_RETURN_IF_ERROR(fresh->interface.value().calbin()->VerifyContents());
  const std::string& name = fresh->request.name;
  node_.events.Note("model_swapping", name,
                    "both generations do not fit, so requests wait for the swap");
  node_.Update([&] { gates_[name].holds_requests = true; });
  const absl::Cleanup let_through = [&] {
    node_.Update([&] { gates_[name].holds_requests = false; });
  };
  Drain(*old, Clock::now() + node_.options.replace_timeout, "the model was replaced");

  const std::lock_guard control(node_.control);
  reconciler_.Release(*old);
  absl::Status status = Install(fresh);
  if (status.ok()) {
    Remove(old);
    return status;
  }
  node_.Update([&] { old->draining = false; });
  reconciler_.Move(*old);
  reconciler_.Reconcile();
  return status;
}

absl::Status Models::Unload(const std::string& name, const Scope& scope) {
  const Turn turn(*this, name);
  BERTH_RETURN_IF_ERROR(turn.status());
  const std::shared_ptr<Deployment> deployment = Current(name);
  {
    const std::lock_guard control(node_.control);
    BERTH_RETURN_IF_ERROR(Find(name, scope).status());
    node_.Update([&] { node_.models[name].durable = false; });
    if (const absl::Status status = SaveState(node_); !status.ok()) {
      node_.Update([&] { node_.models[name].durable = true; });
      return status;
    }
  }
  Drain(*deployment, Clock::now() + node_.options.drain_timeout, "the model was unloaded");
  const std::lock_guard control(node_.control);
  Remove(deployment);
  node_.Update([&] { node_.models.erase(name); });
  return absl::OkStatus();
}

void Models::Evacuate(const std::string& name) {
  const Turn turn(*this, name);
  const std::shared_ptr<Deployment> deployment = Current(name);
  if (deployment == nullptr || !turn.status().ok()) return;
  std::unique_lock control(node_.control);
  if (!IsOnDrainedChip(*deployment)) return;
  if (!FindSite(node_, *deployment).ok()) {
    control.unlock();
    Drain(*deployment, Clock::now() + node_.options.drain_timeout, "the model's chip was drained");
    control.lock();
  }
  reconciler_.Move(*deployment);
  reconciler_.Reconcile();
  node_.Update([&] { deployment->draining = false; });
}

bool Models::IsOnDrainedChip(const Deployment& deployment) const {
  return std::ranges::any_of(deployment.reservation.chips,
                             [&](ChipIndex chip) { return node_.chips[chip].drained; });
}

void Models::Drain(Deployment& deployment, Clock::time_point deadline, std::string_view why) {
  {
    const std::lock_guard control(node_.control);
    node_.Update([&] { deployment.draining = true; });
  }
  std::unique_lock lock(node_.mutex);
  node_.changed.wait(lock, [&] { return deployment.admissions == 0; });
  if (deployment.executor == nullptr) return;
  // It looks up now and then, since a shutdown brings the deadline forward.
  constexpr auto kInterval = std::chrono::milliseconds(100);
  while (Clock::now() < std::min(deadline, closing_deadline_)) {
    lock.unlock();
    if (deployment.executor->AwaitIdle(std::min(deadline, Clock::now() + kInterval))) return;
    lock.lock();
  }
  lock.unlock();
  deployment.executor->FailRequests(
      absl::UnavailableError(absl::StrCat(why, " before the request ended")));
}

void Models::Remove(const std::shared_ptr<Deployment>& deployment) {
  const bool had_chips = deployment->was_ready;
  node_.Update([&] { deployment->state = ModelState::kUnloading; });
  reconciler_.Release(*deployment);
  node_.Update([&] { node_.deployments.remove(deployment); });
  if (had_chips) {
    node_.events.Note("model_unloaded", deployment->request.name,
                      absl::StrCat("generation ", deployment->generation, " has been freed"));
  }
  // If its last job hung, its memory comes back only with a reset.
  reconciler_.Reconcile();
}

absl::StatusOr<std::shared_ptr<Answer>> Models::Submit(const std::string& name, const Scope& scope,
                                                       const Preparation& prepare) {
  std::unique_lock lock(node_.mutex);
  const auto is_held = [&] { return gates_.contains(name) && gates_[name].holds_requests; };
  if (is_held() && Find(name, scope).ok()) {
    if (held_requests_ >= node_.options.max_requests) {
      return absl::ResourceExhaustedError(
          "too many requests are waiting for a swap. Try again later.");
    }
    ++held_requests_;
    node_.changed.wait(lock, [&] { return !is_held(); });
    --held_requests_;
  }
  if (closed()) return ShuttingDown();
  BERTH_ASSIGN_OR_RETURN(const Model model, Find(name, scope));
  const std::shared_ptr<Deployment>& deployment = model.current;
  ++deployment->counters.requests;
  if (!model.durable || deployment->draining || !deployment->failure.ok()) {
    ++deployment->counters.refused_requests;
    return deployment->Unavailability();
  }
  ++deployment->admissions;
  lock.unlock();

  absl::StatusOr<Request> request = prepare(deployment->interface.value());
  std::shared_ptr<Answer> answer = request.ok() ? request->ticket.answer : nullptr;
  const absl::Status status =
      request.ok() ? deployment->executor->Submit(*std::move(request)) : request.status();
  node_.Update([&] {
    --deployment->admissions;
    if (!status.ok()) ++deployment->counters.refused_requests;
  });
  BERTH_RETURN_IF_ERROR(status);
  return answer;
}

void Models::Close(std::chrono::milliseconds timeout) {
  std::unique_lock lock(node_.mutex);
  closing_deadline_ = std::min(closing_deadline_, Clock::now() + timeout);
  node_.changed.wait(lock, [&] { return gates_.empty(); });
  const auto deployments = node_.deployments;
  lock.unlock();
  for (const std::shared_ptr<Deployment>& deployment : deployments) {
    Drain(*deployment, kNever, "the server shut down");
  }
}

}  // namespace berth
