// How fast a chip is, and whether that is what it used to be.

#ifndef BERTH_DIAGNOSIS_RATES_H_
#define BERTH_DIAGNOSIS_RATES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "diagnosis/bench.h"

namespace berth {

// A chip is slow if a rate is below this share of its usual one. A busy host alone can halve the
// simulator's.
inline constexpr double kSlowShare = 1.0 / 3;

// A matmul of `rows` rows with weights of `type` in the shape [outputs, inputs].
struct MatmulShape {
  uint32_t type = BERTH_TYPE_F32;
  uint32_t rows = 1;
  uint32_t outputs = 1;
  uint32_t inputs = 1;
};

// The shortest time that such a matmul takes in a few runs. While that is above `patience`, it goes
// on trying for about a second, since a host that is busy may have held it up.
absl::StatusOr<Duration> TimeMatmul(const Bench& bench, const MatmulShape& shape,
                                    Duration patience = Duration::max());

// "arithmetic" in operations a second, and "memory", "upload" and "download" in bytes a second. It
// leaves out those that it has no op, no room or no timer for. It tries harder for any that would
// be slow beside `usual`.
absl::StatusOr<Rates> MeasureRates(const Bench& bench, const Rates& usual);

// "arithmetic 98.1 GFLOP/s"
std::string DescribeRate(const std::string& name, double rate);

// The median of each.
Rates UsualRates(const std::vector<Rates>& history);

}  // namespace berth

#endif  // BERTH_DIAGNOSIS_RATES_H_
