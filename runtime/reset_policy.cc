#include "runtime/reset_policy.h"

#include <algorithm>
#include <array>

namespace berth {

std::string_view ResetLevelName(uint32_t level) {
  constexpr std::array<std::string_view, BERTH_RESET_LEVEL_COUNT> kNames = {
      "compute unit", "configuration", "domain", "worker process"};
  return kNames[level];
}

void ResetLadder::Demand(uint32_t level) { demand_ = std::max(demand_.value_or(0), level); }

std::optional<uint32_t> ResetLadder::Climb(const berth_chip_info& chip) {
  const uint32_t wanted = std::max(demand_.value_or(0), floor_);
  demand_.reset();
  if (attempts_++ >= kMaxAttempts) return std::nullopt;
  std::optional<uint32_t> chosen;
  for (uint32_t level = 0; level < BERTH_RESET_LEVEL_COUNT; ++level) {
    if (chip.reset_groups[level] == BERTH_NO_GROUP) continue;
    chosen = level;
    floor_ = level + 1;
    if (level >= wanted) break;
  }
  return chosen;
}

void ResetLadder::Satisfy(uint32_t level) {
  if (demand_ <= level) demand_.reset();
}

uint32_t ResetBudget::Left(const std::string& domain, Time now) const {
  const auto found = history_.find(domain);
  if (found == history_.end()) return limit_;
  const auto spent =
      std::ranges::count_if(found->second, [&](Time time) { return now - time < window_; });
  return limit_ - std::min(limit_, static_cast<uint32_t>(spent));
}

bool ResetBudget::Spend(const std::string& domain, Time now) {
  if (Left(domain, now) == 0) return false;
  std::vector<Time>& times = history_[domain];
  std::erase_if(times, [&](Time time) { return now - time >= window_; });
  times.push_back(now);
  return true;
}

}  // namespace berth
