#include "runtime/control/reset_policy.h"

#include <algorithm>
#include <array>

namespace berth::control {

std::string_view ResetLevelName(uint32_t level) {
  constexpr std::array<std::string_view, BERTH_RESET_LEVEL_COUNT> kNames = {
      "compute unit", "configuration", "domain", "worker process"};
  return kNames[level];
}

void ResetLadder::Demand(uint32_t level) { demand_ = std::max(demand_.value_or(0), level); }

std::optional<uint32_t> ResetLadder::Next(const ChipFacts& chip) const {
  const uint32_t wanted = std::max(demand_.value_or(0), floor_);
  if (attempts_ >= kMaxAttempts) return std::nullopt;
  std::optional<uint32_t> chosen;
  for (uint32_t level = 0; level < BERTH_RESET_LEVEL_COUNT; ++level) {
    if (chip.reset_groups[level] == BERTH_NO_GROUP) continue;
    chosen = level;
    if (level >= wanted) break;
  }
  return chosen;
}

void ResetLadder::Climb(uint32_t level) {
  ++attempts_;
  floor_ = level + 1;
}

void ResetLadder::Satisfy(uint32_t level) {
  if (demand_ <= level) demand_.reset();
}

uint32_t ResetBudget::Left(const std::string& domain, Instant now) const {
  const auto found = history_.find(domain);
  if (found == history_.end()) return limit_;
  const auto spent =
      std::ranges::count_if(found->second, [&](Instant time) { return now - time < window_; });
  return limit_ - std::min(limit_, static_cast<uint32_t>(spent));
}

void ResetBudget::Spend(const std::string& domain, Instant now) {
  std::vector<Instant>& times = history_[domain];
  std::erase_if(times, [&](Instant time) { return now - time >= window_; });
  times.push_back(now);
}

}  // namespace berth::control
