#include "runtime/state_conversions.h"

#include <algorithm>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/utf8.h"

namespace berth {
namespace {

using control::ChipIndex;
using control::Instant;
using std::chrono::milliseconds;

// No card has more. It bounds what an edited file can make the server allocate.
constexpr uint32_t kMaxChipsOfADevice = 1024;

int64_t ToUnixMs(Instant time) {
  return std::chrono::duration_cast<milliseconds>(time.time_since_epoch()).count();
}

template <typename Strings>
std::vector<std::string> ToVector(const Strings& strings) {
  return {strings.begin(), strings.end()};
}

template <typename Message, typename Predicate>
void EraseIf(google::protobuf::RepeatedPtrField<Message>* field, const Predicate& predicate) {
  field->erase(std::remove_if(field->begin(), field->end(), predicate), field->end());
}

bool IsOf(const state::Device& device, const std::string& chip) {
  return chip == device.id() || chip.starts_with(device.id() + "-");
}

bool IsRetired(const state::State& state, const state::Device& device) {
  const auto is_its = [&](const std::string& chip) { return IsOf(device, chip); };
  const auto is_drained = [&](const state::Chip& chip) {
    return is_its(chip.id()) && chip.drained();
  };
  const auto is_pinned = [&](const state::Model& model) {
    return std::ranges::any_of(model.pinned_chips(), is_its) || is_its(model.assist_chip());
  };
  const auto has_it = [&](const state::VirtualDevice& other) {
    return std::ranges::any_of(other.chips(), is_its);
  };
  return std::ranges::count_if(state.chips(), is_drained) == device.chips() &&
         std::ranges::none_of(state.models(), is_pinned) &&
         std::ranges::none_of(state.virtual_devices(), has_it);
}

void RestoreChips(const state::State& state, control::NodeState& node) {
  const control::Topology& topology = node.topology();
  for (const state::Chip& stored : state.chips()) {
    const auto found = topology.Find({&stored.id(), 1});
    if (!found.ok()) continue;
    node.SetCordon(found->front(), {stored.cordoned(), stored.drained()}, Instant());
    if (!stored.failure().empty())
      node.RestoreFailure(found->front(), stored.failure(), stored.advice());
  }
  control::ResetBudget::History recoveries;
  for (const state::Domain& stored : state.domains()) {
    // Its chips may be in a wider domain now, as when their driver has moved to a worker.
    const auto found = topology.FindTarget(stored.name());
    const std::string& name = found.ok() ? topology.DomainName(found->front()) : stored.name();
    for (const int64_t time : stored.recovery_unix_ms())
      recoveries[name].emplace_back(milliseconds(time));
  }
  node.RestoreHistory(std::move(recoveries), state.last_generation());
}

ModelSpec SpecOf(const state::Model& stored, const std::string& owner) {
  std::string path;
  absl::CUnescape(stored.path(), &path);
  ModelSpec spec = {.name = stored.name(),
                    .owner = owner,
                    .path = path,
                    .digest = stored.digest(),
                    .pinned_chips = ToVector(stored.pinned_chips()),
                    .virtual_device = stored.virtual_device(),
                    .kv_tokens = stored.kv_tokens(),
                    .expert_budget_bytes = stored.expert_budget_bytes(),
                    .assist_chip = stored.assist_chip(),
                    .holds_answers = stored.holds_answers(),
                    .most_drafts = std::min(stored.most_drafts(), kMaxDrafts),
                    .is_on_demand = stored.on_demand(),
                    .replicas = std::clamp(stored.replicas(), 1U, kMaxReplicas),
                    .revision = std::max(stored.revision(), 1U),
                    .loaded_unix_ms = stored.loaded_unix_ms()};
  for (const state::Model& earlier : stored.history())
    spec.history.push_back(SpecOf(earlier, owner));
  return spec;
}

}  // namespace

state::Event ToStored(const Event& event) {
  state::Event stored;
  stored.set_sequence(event.sequence);
  stored.set_unix_ms(ToUnixMs(event.time));
  stored.set_kind(event.kind);
  stored.set_subject(event.subject);
  stored.set_message(event.message);
  stored.set_is_warning(event.is_warning);
  stored.set_owner(event.owner);
  stored.mutable_requests()->Add(event.requests.begin(), event.requests.end());
  return stored;
}

state::VirtualDevice ToStored(const VirtualDevice& device) {
  state::VirtualDevice stored;
  stored.set_name(device.name);
  stored.mutable_chips()->Add(device.chips.begin(), device.chips.end());
  stored.set_memory_quota_bytes(device.memory_quota_bytes);
  stored.set_owner(device.owner);
  stored.set_exclusive(device.exclusive);
  stored.mutable_labels()->insert(device.labels.begin(), device.labels.end());
  stored.set_reserved_bytes(device.reserved_bytes);
  stored.set_share(device.share);
  return stored;
}

state::Model ToStored(const ModelSpec& spec, std::span<const std::string> chips) {
  state::Model stored;
  stored.set_name(spec.name);
  stored.set_path(absl::CEscape(spec.path.native()));
  stored.set_digest(spec.digest);
  stored.mutable_pinned_chips()->Add(spec.pinned_chips.begin(), spec.pinned_chips.end());
  stored.set_virtual_device(spec.virtual_device);
  stored.set_kv_tokens(spec.kv_tokens);
  stored.set_expert_budget_bytes(spec.expert_budget_bytes);
  stored.set_assist_chip(spec.assist_chip);
  stored.set_holds_answers(spec.holds_answers);
  stored.set_most_drafts(spec.most_drafts);
  stored.set_on_demand(spec.is_on_demand);
  stored.set_replicas(spec.replicas);
  stored.set_replica(spec.replica);
  stored.set_revision(spec.revision);
  stored.set_loaded_unix_ms(spec.loaded_unix_ms);
  for (const ModelSpec& earlier : spec.history) *stored.add_history() = ToStored(earlier, {});
  stored.mutable_chips()->Add(chips.begin(), chips.end());
  return stored;
}

void AddChipHistory(const control::NodeState& node, state::Observations& observed) {
  for (ChipIndex index = 0; index < node.chips().size(); ++index) {
    const control::ChipStatus& chip = node.chips()[index];
    state::Chip& stored = *observed.add_failures();
    stored.set_id(node.topology()[index].id);
    if (chip.condition != control::ChipStatus::Condition::kFailed) continue;
    stored.set_failure(Printable(chip.reason));
    stored.set_advice(chip.advice);
  }
  for (const auto& [name, times] : node.budget().history()) {
    state::Domain& stored = *observed.add_domains();
    stored.set_name(name);
    for (const Instant time : times) stored.add_recovery_unix_ms(ToUnixMs(time));
  }
}

// Format 1 had no hardware ids, so its names go to the devices in the order of their drivers.
void Migrate(state::State& state) {
  if (state.format_version() != 1) return;
  std::map<std::string, std::string> owners;  // By a virtual device's or a model's name.
  for (state::VirtualDevice& device : *state.mutable_virtual_devices()) {
    // Only pods had exclusive ones.
    if (device.exclusive()) (*device.mutable_labels())["kind"] = "pod";
    if (!device.pod().empty()) (*device.mutable_labels())["pod"] = device.pod();
    device.clear_pod();
    owners["vdevice_" + device.name()] = device.owner();
  }
  for (const state::Model& model : state.models())
    owners["model_" + model.name()] = owners["vdevice_" + model.virtual_device()];
  for (state::Event& event : *state.mutable_events()) {
    const auto owner =
        owners.find(event.kind().substr(0, event.kind().find('_') + 1) + event.subject());
    if (owner == owners.end() || owner->second.empty()) continue;
    // An owner may read the text of its events, and a warning's could name another owner's model.
    // So those stay the operator's.
    if (!event.is_warning()) event.set_owner(owner->second);
  }
  // A chip's failure named the model that met it, and any owner may read it now.
  for (state::Chip& chip : *state.mutable_chips()) {
    std::string& failure = *chip.mutable_failure();
    const size_t close = failure.rfind("\")");
    const size_t open = failure.rfind(" (", close == std::string::npos ? 0 : close);
    if (open != std::string::npos && close != std::string::npos)
      failure.erase(open, close + 2 - open);
  }
}

std::vector<DeviceName> KnownDevices(state::State& state, std::span<const std::string> present) {
  std::vector<DeviceName> known;
  for (const state::Device& device : state.devices()) {
    if (std::ranges::count(present, device.hardware_id()) > 0 || !IsRetired(state, device)) {
      known.push_back({device.id(), device.driver(), device.hardware_id(),
                       std::min(device.chips(), kMaxChipsOfADevice)});
      continue;
    }
    // The next card to get its name must get none of its marks.
    EraseIf(state.mutable_chips(),
            [&](const state::Chip& chip) { return IsOf(device, chip.id()); });
    EraseIf(state.mutable_domains(),
            [&](const state::Domain& domain) { return IsOf(device, domain.name()); });
  }
  return known;
}

void SetDevices(std::span<const DeviceReport> devices, state::State& state) {
  state.clear_devices();
  for (const DeviceReport& device : devices) {
    if (device.hardware_id.empty()) continue;
    state::Device& stored = *state.add_devices();
    stored.set_id(device.id);
    stored.set_driver(device.driver);
    stored.set_hardware_id(Printable(device.hardware_id));
    stored.set_chips(device.chips.size());
  }
}

std::vector<Event> EventsOf(const state::State& state) {
  std::vector<Event> events;
  for (const state::Event& stored : state.events()) {
    events.push_back({stored.sequence(), Instant(milliseconds(stored.unix_ms())), stored.kind(),
                      stored.subject(), stored.message(), stored.is_warning(), stored.owner(),
                      ToVector(stored.requests())});
  }
  return events;
}

std::vector<control::VersionId> Restore(const state::State& state, control::NodeState& node) {
  RestoreChips(state, node);
  for (const state::VirtualDevice& stored : state.virtual_devices()) {
    node.PutVirtualDevice({stored.name(), ToVector(stored.chips()), stored.memory_quota_bytes(),
                           stored.owner(), stored.exclusive(),
                           Labels(stored.labels().begin(), stored.labels().end()),
                           stored.reserved_bytes(), std::max(stored.share(), 1U)});
  }
  std::vector<control::VersionId> versions;
  for (const state::Model& stored : state.models()) {
    const auto device = node.virtual_devices().find(stored.virtual_device());
    const ModelSpec spec =
        SpecOf(stored, device != node.virtual_devices().end() ? device->second.owner : "");
    versions.push_back(node.RestoreModel(spec, ToVector(stored.chips())));
    for (uint32_t index = 1; index < spec.replicas; ++index) {
      if (const auto last = stored.follower_chips().find(index);
          last != stored.follower_chips().end())
        node.RestoreModel(spec.ForFollower(index), ToVector(last->second.chips()));
    }
  }
  return versions;
}

}  // namespace berth
