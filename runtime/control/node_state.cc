// NodeState's queries, and what its other files share.

#include "runtime/control/node_state.h"

#include <algorithm>

#include "absl/log/check.h"

namespace berth::control {

NodeState::NodeState(const Topology& topology, const Policy& policy)
    : topology_(topology),
      policy_(policy),
      ledger_(topology),
      budget_(policy.reset_budget, policy.reset_window),
      chips_(topology.size()) {}

bool NodeState::IsInService(ChipIndex chip) const {
  return !topology_[chip].is_absent && chips_[chip].condition != ChipStatus::Condition::kFailed;
}

bool NodeState::IsBanned(const std::string& digest, ChipIndex chip, Instant now) const {
  if (banned_until_.empty()) return false;
  const auto ban = banned_until_.find({digest, topology_[chip].kind});
  return ban != banned_until_.end() && now < ban->second;
}

std::vector<const ModelVersion*> NodeState::ReplicasOf(const std::string& name) const {
  std::vector<const ModelVersion*> found;
  const std::string prefix = name + ModelSpec::kKeySeparator;
  for (auto next = models_.lower_bound(name);
       next != models_.end() && (next->first == name || next->first.starts_with(prefix)); ++next)
    found.push_back(&versions_.at(next->second.shown()));
  std::ranges::sort(found, {}, [](const ModelVersion* version) { return version->spec.replica; });
  return found;
}

const ModelVersion* NodeState::Current(const std::string& key) const {
  const auto entry = models_.find(key);
  const std::optional<VersionId> id = entry != models_.end() ? entry->second.current : std::nullopt;
  return id ? &versions_.at(*id) : nullptr;
}

Replica& NodeState::ReplicaOf(VersionId version, ReplicaId replica) {
  std::vector<Replica>& replicas = versions_.at(version).replicas;
  const auto found = std::ranges::find(replicas, replica, &Replica::id);
  CHECK(found != replicas.end());
  return *found;
}

void NodeState::Note(std::string_view kind, const ModelSpec& model, std::string message) {
  events_.push_back({.kind = std::string(kind),
                     .subject = model.name,
                     .message = std::move(message),
                     .owner = model.owner});
}

void NodeState::Warn(std::string_view kind, const ModelSpec& model, std::string message) {
  Note(kind, model, std::move(message));
  events_.back().is_warning = true;
}

void NodeState::Tell(std::string_view kind, ChipIndex chip, std::string message, bool is_warning) {
  events_.push_back({.kind = std::string(kind),
                     .subject = topology_[chip].id,
                     .message = std::move(message),
                     .is_warning = is_warning});
}

}  // namespace berth::control
