#ifndef BERTH_EXECUTOR_WATCHDOG_H_
#define BERTH_EXECUTOR_WATCHDOG_H_

#include <cstdint>
#include <optional>

#include "abi/berth_driver.h"

namespace berth {

// Judges one chip while one job is awaited. A job may take any time, as long as the
// chip gets on. It counts looks and not seconds, so that a host that was paused
// does not blame the chip.
class Watchdog {
 public:
  static constexpr int kLooksPerTimeout = 8;

  // Returns whether the chip has now been stuck for a whole timeout.
  bool Look(const berth_chip_health& health) {
    const uint64_t finished = health.jobs_completed + health.jobs_failed;
    // The awaited job is among those in flight at the first look. Once that many have
    // finished, its completion is lost, however busy the chip is with other jobs.
    if (!done_at_) done_at_ = finished + health.jobs_in_flight;
    const bool getting_on = health.progress != progress_ && finished < *done_at_;
    progress_ = health.progress;
    stuck_looks_ = getting_on ? 0 : stuck_looks_ + 1;
    return stuck_looks_ >= kLooksPerTimeout;
  }

 private:
  std::optional<uint64_t> done_at_;
  std::optional<uint64_t> progress_;
  int stuck_looks_ = 0;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_WATCHDOG_H_
