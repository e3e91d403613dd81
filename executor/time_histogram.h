#ifndef BERTH_EXECUTOR_TIME_HISTOGRAM_H_
#define BERTH_EXECUTOR_TIME_HISTOGRAM_H_

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

#include "executor/urgency.h"

namespace berth {

inline double ToSeconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Counts durations in fixed buckets. It allocates nothing.
struct TimeHistogram {
  // In seconds: the upper bound of each bucket but the last, which has none.
  static constexpr std::array kBounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                         0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0, 300.0};

  void Add(Duration duration) {
    ++counts[std::ranges::lower_bound(kBounds, ToSeconds(duration)) - kBounds.begin()];
    seconds += ToSeconds(duration);
  }
  void Merge(const TimeHistogram& other) {
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    seconds += other.seconds;
  }

  std::array<uint64_t, kBounds.size() + 1> counts{};
  double seconds = 0;  // The sum of all.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_TIME_HISTOGRAM_H_
