// Which reset to try next, and when to stop trying. Plain code with no clock of its own.

#ifndef BERTH_RUNTIME_RESET_POLICY_H_
#define BERTH_RUNTIME_RESET_POLICY_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "driver_shim/api/berth_driver.h"

namespace berth {

// "compute unit", "domain".
std::string_view ResetLevelName(uint32_t level);

// One chip's climb through the levels of reset, during one recovery.
class ResetLadder {
 public:
  static constexpr int kMaxAttempts = 6;

  // Asks for a reset of at least this level.
  void Demand(uint32_t level);
  bool demanded() const { return demand_.has_value(); }
  bool started() const { return attempts_ > 0; }

  // The lowest level that the chip has, meets the demand and is above the last one
  // tried; failing that, its highest. Null when the attempts are used up.
  std::optional<uint32_t> Climb(const berth_chip_info& chip);

  // A reset of this level has reached the chip.
  void Satisfy(uint32_t level);

 private:
  std::optional<uint32_t> demand_;
  uint32_t floor_ = 0;
  int attempts_ = 0;
};

// Limits how often each reset domain is recovered, so that there is no storm of resets.
class ResetBudget {
 public:
  using Time = std::chrono::system_clock::time_point;
  using History = std::map<std::string, std::vector<Time>>;

  ResetBudget(uint32_t limit, std::chrono::milliseconds window) : limit_(limit), window_(window) {}

  uint32_t Left(const std::string& domain, Time now) const;
  // Returns false, and spends nothing, if none is left.
  bool Spend(const std::string& domain, Time now);
  void Refill(const std::string& domain) { history_.erase(domain); }

  History& history() { return history_; }
  const History& history() const { return history_; }

 private:
  uint32_t limit_;
  std::chrono::milliseconds window_;
  History history_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_RESET_POLICY_H_
