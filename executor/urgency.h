// How requests are put in order.

#ifndef BERTH_EXECUTOR_URGENCY_H_
#define BERTH_EXECUTOR_URGENCY_H_

#include <array>
#include <chrono>
#include <compare>
#include <cstdint>

namespace berth {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

enum class Priority { kHigh, kNormal, kLow };

struct Urgency {
  Priority priority = Priority::kNormal;
  Time deadline = Time::max();  // A request that is unfinished then fails.
};

// By Priority: for how long a request in a queue lets later, more urgent ones pass.
// After that none can, so nothing starves.
using Patience = std::array<Duration, 3>;
inline constexpr Patience kPatienceToStart = {Duration(), std::chrono::seconds(10),
                                              std::chrono::seconds(60)};
inline constexpr Patience kPatienceForAToken = {Duration(), std::chrono::milliseconds(250),
                                                std::chrono::seconds(1)};

// A place in a queue. The lowest goes first.
struct Rank {
  auto operator<=>(const Rank&) const = default;

  Time due;
  uint64_t turn = 0;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_URGENCY_H_
