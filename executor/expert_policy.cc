#include "executor/expert_policy.h"

#include <algorithm>
#include <utility>

namespace berth {

ExpertPolicy::ExpertPolicy(uint32_t slots, std::vector<uint32_t> experts)
    : slots_(slots),
      experts_(std::move(experts)),
      slot_of_(std::ranges::max(experts_) + 1),
      is_pinned_(slot_of_.size()) {}

std::optional<uint32_t> ExpertPolicy::SlotOf(uint32_t expert) const { return slot_of_[expert]; }

void ExpertPolicy::Hold(uint32_t expert) {
  if (const std::optional<uint32_t> slot = slot_of_[expert]) slots_[*slot].last_held = time_;
}

std::optional<uint32_t> ExpertPolicy::Evict() {
  const auto oldest = std::ranges::min_element(slots_, {}, [&](const Slot& slot) {
    return slot.expert && is_pinned_[*slot.expert] ? time_ : slot.last_held;
  });
  if (oldest->last_held == time_) return std::nullopt;
  if (const std::optional<uint32_t> expert = oldest->expert) {
    if (is_pinned_[*expert]) return std::nullopt;
    slot_of_[*expert].reset();
  }
  *oldest = {};
  return oldest - slots_.begin();
}

void ExpertPolicy::Fill(uint32_t slot, uint32_t expert) {
  slots_[slot] = {expert, time_};
  slot_of_[expert] = slot;
}

void ExpertPolicy::Repin(std::span<const uint64_t> uses, size_t changes) {
  const auto uses_of = [&](uint32_t expert) { return uses[expert]; };
  for (; changes > 0 && pinned_count_ < experts_.size(); --changes) {
    const auto pinned = std::span(experts_).first(pinned_count_);
    uint32_t& best =
        *std::ranges::max_element(std::span(experts_).subspan(pinned_count_), {}, uses_of);
    if (uses[best] == 0) return;
    if (pinned_count_ < slots_.size() / 2) {
      is_pinned_[best] = true;
      std::swap(best, experts_[pinned_count_++]);
      continue;
    }
    const auto worst = std::ranges::min_element(pinned, {}, uses_of);
    if (worst == pinned.end() || uses[best] <= uses[*worst] + uses[*worst] / 4) return;
    is_pinned_[best] = true;
    is_pinned_[*worst] = false;
    std::swap(best, *worst);
  }
}

}  // namespace berth
