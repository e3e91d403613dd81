#ifndef BERTH_KERNELS_RELATIVE_ERROR_H_
#define BERTH_KERNELS_RELATIVE_ERROR_H_

#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>

namespace berth {

// The L2 norm of the difference, over that of `expected`: the measure of a golden. With
// `ignore_offset`, each side first loses its mean.
inline double RelativeError(std::span<const float> actual, std::span<const float> expected,
                            bool ignore_offset) {
  const auto offset = [&](std::span<const float> values) {
    return ignore_offset
               ? std::reduce(values.begin(), values.end(), 0.0) / static_cast<double>(values.size())
               : 0;
  };
  const double actual_offset = offset(actual);
  const double expected_offset = offset(expected);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double wanted = expected[i] - expected_offset;
    const double difference = actual[i] - actual_offset - wanted;
    error += difference * difference;
    size += wanted * wanted;
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

}  // namespace berth

#endif  // BERTH_KERNELS_RELATIVE_ERROR_H_
