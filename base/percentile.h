#ifndef BERTH_BASE_PERCENTILE_H_
#define BERTH_BASE_PERCENTILE_H_

#include <algorithm>
#include <cstddef>
#include <span>

namespace berth {

// The least of `values` that `percent` of them do not exceed, or 0 if there is none.
// `percent` is from 1 to 100. It reorders them.
inline double Percentile(std::span<double> values, size_t percent) {
  if (values.empty()) return 0;
  const size_t index = (values.size() * percent - 1) / 100;
  std::ranges::nth_element(values, values.subspan(index).begin());
  return values[index];
}

}  // namespace berth

#endif  // BERTH_BASE_PERCENTILE_H_
