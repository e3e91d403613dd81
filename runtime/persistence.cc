#include "runtime/persistence.h"

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/deployment.h"

namespace berth {
namespace {

using std::chrono::milliseconds;
using WallTime = std::chrono::system_clock::time_point;

int64_t ToUnixMs(WallTime time) {
  return std::chrono::duration_cast<milliseconds>(time.time_since_epoch()).count();
}

template <typename Strings>
std::vector<std::string> ToVector(const Strings& strings) {
  return {strings.begin(), strings.end()};
}

void SaveModels(const Node& node, const Deployment* installing, state::State& state) {
  for (const auto& [name, model] : node.models) {
    const bool is_installing = installing != nullptr && installing->request.name == name;
    if (!model.durable && !is_installing) continue;
    const Deployment& deployment = is_installing ? *installing : *model.current;
    const LoadRequest& request = deployment.request;
    state::Model& stored = *state.add_models();
    stored.set_name(name);
    stored.set_path(absl::CEscape(request.path.native()));
    stored.set_digest(deployment.digest);
    stored.mutable_pinned_chips()->Add(request.chips.begin(), request.chips.end());
    stored.set_virtual_device(request.virtual_device);
    stored.set_kv_tokens(request.kv_tokens);
    stored.set_expert_budget_bytes(request.expert_budget_bytes);
    stored.set_assist_chip(request.assist_chip);
    stored.mutable_expert_uses()->Add(deployment.stored_expert_uses.begin(),
                                      deployment.stored_expert_uses.end());
    stored.mutable_chips()->Add(deployment.last_chips.begin(), deployment.last_chips.end());
  }
  for (const auto& [name, device] : node.virtual_devices) {
    state::VirtualDevice& stored = *state.add_virtual_devices();
    stored.set_name(name);
    stored.mutable_chips()->Add(device.chips.begin(), device.chips.end());
    stored.set_memory_quota_bytes(device.memory_quota_bytes);
    stored.set_owner(device.owner);
    stored.set_exclusive(device.exclusive);
    stored.set_pod(device.pod);
  }
}

void SaveChips(const Node& node, state::State& state) {
  state.mutable_chips()->Add(node.absent_chips.begin(), node.absent_chips.end());
  for (ChipIndex index = 0; index < node.chips.size(); ++index) {
    const ChipStatus& chip = node.chips[index];
    const bool failed = chip.condition == ChipStatus::Condition::kFailed;
    if (!failed && !chip.cordoned) continue;
    state::Chip& stored = *state.add_chips();
    stored.set_id(node.fleet.chip(index).id);
    stored.set_cordoned(chip.cordoned);
    stored.set_drained(chip.drained);
    if (failed) stored.set_failure(chip.reason);
  }
  for (const auto& [name, times] : node.budget.history()) {
    state::Domain& stored = *state.add_domains();
    stored.set_name(name);
    for (const WallTime time : times) stored.add_recovery_unix_ms(ToUnixMs(time));
  }
}

void RestoreChips(const state::State& state, Node& node) {
  for (const state::Chip& stored : state.chips()) {
    const auto found = node.fleet.Find({&stored.id(), 1});
    if (!found.ok()) {
      node.absent_chips.push_back(stored);
      continue;
    }
    using enum ChipStatus::Condition;
    node.chips[found->front()] = {.condition = stored.failure().empty() ? kHealthy : kFailed,
                                  .reason = stored.failure(),
                                  .cordoned = stored.cordoned(),
                                  .drained = stored.drained()};
  }
  for (const state::Domain& stored : state.domains()) {
    for (const int64_t time : stored.recovery_unix_ms()) {
      node.budget.history()[stored.name()].emplace_back(milliseconds(time));
    }
  }
}

void RestoreModel(const state::Model& stored, Node& node) {
  std::string path;
  absl::CUnescape(stored.path(), &path);
  const LoadRequest request = {.name = stored.name(),
                               .path = path,
                               .chips = ToVector(stored.pinned_chips()),
                               .virtual_device = stored.virtual_device(),
                               .kv_tokens = stored.kv_tokens(),
                               .expert_budget_bytes = stored.expert_budget_bytes(),
                               .assist_chip = stored.assist_chip()};
  absl::StatusOr<std::shared_ptr<Deployment>> created =
      CreateDeployment(node, request, {stored.expert_uses().begin(), stored.expert_uses().end()});
  if (created.ok() && (*created)->digest != stored.digest()) {
    created = absl::FailedPreconditionError(Quoted(path) + " has changed since it was loaded");
  }
  const std::shared_ptr<Deployment> deployment = created.value_or(std::make_shared<Deployment>());
  deployment->last_chips = ToVector(stored.chips());
  deployment->wants_chips = created.ok();
  deployment->was_ready = true;
  if (!created.ok()) {
    deployment->request = request;
    deployment->digest = stored.digest();
    deployment->state = ModelState::kFailed;
    deployment->failure = Annotate(created.status(), "it could not be restored");
    node.events.Warn("model_failed", request.name, deployment->failure.message());
  }
  node.Update([&] {
    node.deployments.push_back(deployment);
    node.models[request.name] = {.current = deployment, .durable = true};
  });
}

}  // namespace

absl::Status SaveState(Node& node, const Deployment* installing) {
  if (!node.state_folder) return absl::OkStatus();
  // These change with every job, and the file must not.
  const Time now = std::chrono::steady_clock::now();
  for (const std::shared_ptr<Deployment>& deployment : node.deployments) {
    if (deployment->experts == nullptr || now < deployment->expert_uses_due) continue;
    deployment->stored_expert_uses = deployment->experts->counters().uses;
    deployment->expert_uses_due = now + std::chrono::minutes(1);
  }
  state::State state;
  state.set_last_generation(node.last_generation);
  SaveModels(node, installing, state);
  SaveChips(node, state);
  for (const Event& event : node.events.After(0)) {
    state::Event& stored = *state.add_events();
    stored.set_sequence(event.sequence);
    stored.set_unix_ms(ToUnixMs(event.time));
    stored.set_kind(event.kind);
    stored.set_subject(event.subject);
    stored.set_message(event.message);
    stored.set_is_warning(event.is_warning);
  }
  return node.state_folder->Write(std::move(state));
}

absl::Status RestoreState(Node& node) {
  if (node.options.state_folder.empty()) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(StateFolder folder, StateFolder::Open(node.options.state_folder));
  BERTH_ASSIGN_OR_RETURN(const state::State state, folder.Read());
  node.state_folder = std::move(folder);
  node.last_generation = state.last_generation();

  std::vector<Event> events;
  for (const state::Event& stored : state.events()) {
    events.push_back({stored.sequence(), WallTime(milliseconds(stored.unix_ms())), stored.kind(),
                      stored.subject(), stored.message(), stored.is_warning()});
  }
  node.events.Restore(events);
  RestoreChips(state, node);
  for (const state::VirtualDevice& stored : state.virtual_devices()) {
    node.virtual_devices[stored.name()] = {
        stored.name(),  ToVector(stored.chips()), stored.memory_quota_bytes(),
        stored.owner(), stored.exclusive(),       stored.pod()};
  }
  for (const state::Model& stored : state.models()) RestoreModel(stored, node);
  return absl::OkStatus();
}

}  // namespace berth
