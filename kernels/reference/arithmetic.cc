#include "kernels/reference/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <numeric>

#include "abi/berth_driver.h"
#include "kernels/encoding.h"

namespace berth::reference {

double Dot(Row left, Row right) {
  return std::transform_reduce(left.begin(), left.end(), right.begin(), 0.0, std::plus<>(),
                               std::multiplies<double>());
}

double Activate(uint32_t activation, double x) {
  switch (activation) {
    case BERTH_ACTIVATION_SILU:
      return x / (1 + std::exp(-x));
    case BERTH_ACTIVATION_GELU_TANH:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case BERTH_ACTIVATION_GELU_ERF:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case BERTH_ACTIVATION_RELU:
      return std::isfinite(x) ? std::max(x, 0.0) : x;
    default:
      return x;
  }
}

std::vector<float> Normalize(Row x, Row weight, Row bias, double epsilon, bool centre) {
  const auto length = static_cast<double>(x.size());
  const double mean = centre ? std::accumulate(x.begin(), x.end(), 0.0) / length : 0;
  double squares = 0;
  for (const float value : x) squares += (value - mean) * (value - mean);
  const double deviation = std::isfinite(squares) ? std::sqrt(squares / length + epsilon) : NAN;

  std::vector<float> result(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    result[i] =
        static_cast<float>((x[i] - mean) / deviation * weight[i] + (bias.empty() ? 0 : bias[i]));
  }
  return result;
}

void Rotate(Row rotation, std::span<float> head) {
  const size_t half = head.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const double cosine = rotation[i];
    const double sine = rotation[i + half];
    const double first = head[i];
    const double second = head[i + half];
    head[i] = static_cast<float>(first * cosine - second * sine);
    head[i + half] = static_cast<float>(second * cosine + first * sine);
  }
}

std::vector<float> Attend(Row query, std::span<const Row> keys, std::span<const Row> values,
                          double scale, std::optional<double> sink) {
  std::vector<double> weights;
  double highest = -std::numeric_limits<double>::infinity();
  for (const Row key : keys) {
    weights.push_back(scale * Dot(query, key));
    highest = std::max(highest, weights.back());
  }
  if (sink) highest = std::max(highest, weights.emplace_back(*sink));
  for (double& weight : weights) weight = std::isfinite(weight) ? std::exp(weight - highest) : NAN;
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);

  std::vector<float> result(query.size());
  for (size_t i = 0; i < result.size(); ++i) {
    double sum = 0;
    for (size_t j = 0; j < values.size(); ++j) sum += weights[j] / total * values[j][i];
    result[i] = static_cast<float>(sum);
  }
  return result;
}

std::vector<float> AsStored(uint32_t type, Row values) {
  std::vector<float> rounded(values.begin(), values.end());
  if (type == BERTH_TYPE_F32) return rounded;
  if (type == BERTH_TYPE_Q8_0 &&
      !std::ranges::all_of(rounded, [](float x) { return std::isfinite(x); })) {
    std::ranges::fill(rounded, NAN);
    return rounded;
  }
  for (float& value : rounded) {
    if (std::isfinite(value)) value = std::clamp(value, -kLargestHalf, kLargestHalf);
  }
  std::vector<std::byte> stored(rounded.size() * sizeof(uint16_t) + sizeof(Q8Block));
  EncodeRow(type, rounded, stored.data());
  DecodeRow(type, stored.data(), rounded);
  return rounded;
}

}  // namespace berth::reference
