#include "executor/watchdog.h"

#include <functional>

#include "gtest/gtest.h"

namespace berth {
namespace {

// How many looks pass before the watchdog barks, or 100.
int LooksUntilStuck(const std::function<berth_chip_health(uint64_t)>& health) {
  Watchdog watchdog;
  int looks = 1;
  while (looks < 100 && !watchdog.Look(health(looks))) ++looks;
  return looks;
}

TEST(WatchdogTest, TellsASlowJobFromAHungChipAndFromALostCompletion) {
  using Health = berth_chip_health;
  EXPECT_EQ(
      LooksUntilStuck([](uint64_t i) { return Health{.jobs_in_flight = 1, .progress = i / 7}; }),
      100);
  EXPECT_EQ(LooksUntilStuck([](uint64_t) { return Health{.jobs_in_flight = 1}; }), 9);
  EXPECT_EQ(LooksUntilStuck([](uint64_t i) {
              return Health{.jobs_in_flight = 1, .jobs_completed = i, .progress = i};
            }),
            9);
}

}  // namespace
}  // namespace berth
