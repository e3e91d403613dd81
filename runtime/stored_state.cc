#include "runtime/stored_state.h"

#include <algorithm>
#include <utility>

namespace berth {

StoredState::StoredState(state::State state) : rest_(std::move(state)) {
  for (const state::Model& model : rest_.models()) models_[model.name()] = model;
  for (const state::VirtualDevice& device : rest_.virtual_devices())
    virtual_devices_[device.name()] = device;
  for (const state::Chip& chip : rest_.chips()) chips_[chip.id()] = chip;
  rest_.clear_models();
  rest_.clear_virtual_devices();
  rest_.clear_chips();
}

state::Chip& StoredState::ChipNamed(const std::string& id) {
  state::Chip& chip = chips_[id];
  chip.set_id(id);
  return chip;
}

void StoredState::Apply(const state::Change& change) {
  rest_.set_last_change(std::max(rest_.last_change(), change.sequence()));
  // These are older than the rest, and may be about the model that it replaces.
  Apply(change.observed());
  for (const state::Model& model : change.models()) {
    // Followers that need no change stay where they are, and so report no new placement.
    auto followers = models_[model.name()].follower_chips();
    *(models_[model.name()] = model).mutable_follower_chips() = std::move(followers);
  }
  for (const state::VirtualDevice& device : change.virtual_devices())
    virtual_devices_[device.name()] = device;
  for (const std::string& name : change.removed_models()) models_.erase(name);
  for (const std::string& name : change.removed_virtual_devices()) virtual_devices_.erase(name);
  for (const state::RateHistory& history : change.rates()) {
    const auto old =
        std::ranges::find(*rest_.mutable_rates(), history.chip(), &state::RateHistory::chip);
    (old != rest_.mutable_rates()->end() ? *old : *rest_.add_rates()) = history;
  }
  for (const state::Chip& cordon : change.cordons()) {
    state::Chip& chip = ChipNamed(cordon.id());
    chip.set_cordoned(cordon.cordoned());
    chip.set_drained(cordon.drained());
  }
}

void StoredState::Apply(const state::Observations& observed) {
  rest_.set_last_generation(std::max(rest_.last_generation(), observed.last_generation()));
  for (const state::Model& placement : observed.placements()) {
    const auto model = models_.find(placement.name());
    if (model == models_.end() || model->second.digest() != placement.digest()) continue;
    if (placement.replica() > 0) {
      *(*model->second.mutable_follower_chips())[placement.replica()].mutable_chips() =
          placement.chips();
      continue;
    }
    *model->second.mutable_chips() = placement.chips();
    *model->second.mutable_expert_uses() = placement.expert_uses();
  }
  for (const state::Chip& chip : observed.failures()) {
    ChipNamed(chip.id()).set_failure(chip.failure());
    ChipNamed(chip.id()).set_advice(chip.advice());
  }
  if (!observed.failures().empty()) *rest_.mutable_domains() = observed.domains();
  rest_.mutable_events()->MergeFrom(observed.events());
}

state::State StoredState::ToProto() const {
  state::State state = rest_;
  for (const auto& [name, model] : models_) *state.add_models() = model;
  for (const auto& [name, device] : virtual_devices_) *state.add_virtual_devices() = device;
  for (const auto& [id, chip] : chips_) {
    if (chip.cordoned() || !chip.failure().empty()) *state.add_chips() = chip;
  }
  return state;
}

}  // namespace berth
