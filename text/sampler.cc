#include "text/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/status.h"

namespace berth {
namespace {

// The finalizer of SplitMix64.
uint64_t Mix(uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// From [0, 1).
double Draw(uint64_t seed, uint64_t position) {
  return static_cast<double>(Mix(Mix(seed) + position) >> 11) * 0x1p-53;
}

// It goes in runs, and looks at single values only in a run that has a new best.
// Counting vectorizes, where searching does not.
int32_t Likeliest(std::span<const float> logits) {
  constexpr size_t kRun = 128;
  size_t best = 0;
  for (size_t first = 0; first < logits.size(); first += kRun) {
    const auto run = logits.subspan(first, std::min(kRun, logits.size() - first));
    const float highest = logits[best];
    int higher = 0;
    for (const float logit : run) higher += logit > highest ? 1 : 0;
    if (higher > 0) best = first + (std::ranges::max_element(run) - run.begin());
  }
  return static_cast<int32_t>(best);
}

constexpr auto kLikelier = [](const auto& left, const auto& right) {
  return left.weight != right.weight ? left.weight > right.weight : left.token < right.token;
};

}  // namespace

absl::Status Sampling::Check() const {
  if (!std::isfinite(temperature) || temperature < 0) {
    return Invalid("the temperature must be 0 or more, not ", temperature);
  }
  if (top_k < 0) return Invalid("top-k must be 0 or more, not ", top_k);
  if (std::isnan(top_p) || top_p <= 0 || top_p > 1) {
    return Invalid("top-p must be above 0 and at most 1, not ", top_p);
  }
  return absl::OkStatus();
}

int32_t Sampler::Sample(std::span<const float> logits, const Sampling& sampling,
                        uint64_t position) {
  const int32_t likeliest = Likeliest(logits);
  if (sampling.temperature == 0) return likeliest;

  candidates_.resize(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) candidates_[i] = {logits[i], static_cast<int32_t>(i)};
  if (sampling.top_k > 0 && static_cast<size_t>(sampling.top_k) < logits.size()) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + sampling.top_k, kLikelier);
    candidates_.resize(sampling.top_k);
  }
  for (Candidate& candidate : candidates_) {
    const double exponent = (candidate.weight - logits[likeliest]) / sampling.temperature;
    candidate.weight = exponent > -80 ? std::exp(static_cast<float>(exponent)) : 0;
  }
  if (sampling.top_p < 1) KeepNucleus(sampling.top_p);

  double left = Draw(sampling.seed, position) * TotalWeight();
  for (const Candidate& candidate : candidates_) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return likeliest;  // Rounding used up the last weight.
}

double Sampler::TotalWeight() const {
  return std::accumulate(candidates_.begin(), candidates_.end(), 0.0,
                         [](double sum, const Candidate& next) { return sum + next.weight; });
}

// Keeps the fewest candidates whose share of the weight reaches `top_p`.
void Sampler::KeepNucleus(double top_p) {
  const double total = TotalWeight();
  // All that are lighter than this together weigh less than may be cut, so they
  // need no sorting.
  const double negligible = (1 - top_p) * total / static_cast<double>(candidates_.size());
  std::erase_if(candidates_, [&](const Candidate& next) { return next.weight < negligible; });
  std::ranges::sort(candidates_, kLikelier);
  size_t kept = 0;
  for (double sum = 0; kept < candidates_.size() && sum < top_p * total; ++kept) {
    sum += candidates_[kept].weight;
  }
  candidates_.resize(kept);
}

bool AllFinite(std::span<const float> values) {
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t others = 0;
  for (const float value : values) {
    others |= (std::bit_cast<uint32_t>(value) & kExponent) == kExponent ? 1 : 0;
  }
  return others == 0;
}

}  // namespace berth
