#ifndef BERTH_RUNTIME_RUNNING_CLOCK_H_
#define BERTH_RUNTIME_RUNNING_CLOCK_H_

#include <algorithm>
#include <chrono>

#include "runtime/control/policy.h"

namespace berth {

// Calendar time that never jumps, and that all but stands still while the process is stopped. So a
// paused host does not come back to find every action overdue. It must be read at least every
// kTick. Not thread-safe.
class RunningClock {
 public:
  static constexpr auto kTick = std::chrono::milliseconds(250);

  control::Instant Now() {
    const auto real = std::chrono::steady_clock::now();
    const auto passed = std::min<std::chrono::nanoseconds>(real - last_read_, 4 * kTick);
    last_read_ = real;
    return now_ += std::chrono::duration_cast<control::Instant::duration>(passed);
  }

 private:
  control::Instant now_ = std::chrono::system_clock::now();
  std::chrono::steady_clock::time_point last_read_ = std::chrono::steady_clock::now();
};

}  // namespace berth

#endif  // BERTH_RUNTIME_RUNNING_CLOCK_H_
