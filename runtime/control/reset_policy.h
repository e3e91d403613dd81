// Which reset to try next, and when to stop trying. Plain code with no clock of its own.

#ifndef BERTH_RUNTIME_CONTROL_RESET_POLICY_H_
#define BERTH_RUNTIME_CONTROL_RESET_POLICY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/control/policy.h"
#include "runtime/control/topology.h"

namespace berth::control {

// "compute unit", "domain".
std::string_view ResetLevelName(uint32_t level);

// One chip's climb through the levels of reset, during one recovery.
class ResetLadder {
 public:
  static constexpr int kMaxAttempts = 6;

  // Asks for a reset of at least this level.
  void Demand(uint32_t level);
  bool demanded() const { return demand_.has_value(); }
  int attempts() const { return attempts_; }

  // The lowest level that the chip has, meets the demand and is above the last one
  // tried; failing that, its highest. Null when the attempts are used up.
  std::optional<uint32_t> Next(const ChipFacts& chip) const;
  // A reset of that level has begun. The demand stands until one succeeds.
  void Climb(uint32_t level);
  // Does not count the last attempt, which failed for a reason that was not the chip's.
  void Forgive() { --attempts_; }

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
  using History = std::map<std::string, std::vector<Instant>>;

  ResetBudget(uint32_t limit, milliseconds window) : limit_(limit), window_(window) {}

  uint32_t Left(const std::string& domain, Instant now) const;
  void Spend(const std::string& domain, Instant now);
  void Refill(const std::string& domain) { history_.erase(domain); }

  void Restore(History history) { history_ = std::move(history); }
  const History& history() const { return history_; }

 private:
  uint32_t limit_;
  milliseconds window_;
  History history_;
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_RESET_POLICY_H_
