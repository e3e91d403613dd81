#include "text/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "text/logit_scans.h"

namespace berth {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr double kLargest = std::numeric_limits<float>::max();

constexpr uint64_t kMostAttempts = 32;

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

float Finite(double value) { return static_cast<float>(std::clamp(value, -kLargest, kLargest)); }

constexpr auto kLikelier = [](const auto& left, const auto& right) {
  return left.weight != right.weight ? left.weight > right.weight : left.token < right.token;
};

}  // namespace

// A token's weight is its probability, divided by that of the likeliest.
class Sampler::Weigher {
 public:
  Weigher(float highest_logit, double temperature)
      : highest(highest_logit),
        scale(static_cast<float>(std::clamp(1 / temperature, 1e-30, 1e30))) {}

  float operator()(float logit) const {
    const float exponent = (logit - highest) * scale;
    return exponent > -80 ? std::exp(exponent) : 0;
  }

  // A logit that is a little lower than those of `weight`.
  float LogitBelow(double weight) const {
    return Finite(highest + (std::log(weight) - 1e-3) / scale);
  }

  const float highest;
  const float scale;
};

std::span<const float> Sampler::Adjust(std::span<const float> logits, const Penalties& penalties,
                                       std::span<const int32_t> tokens, size_t prompt_size,
                                       std::span<const uint64_t> allowed) {
  const bool penalizes = penalties != Penalties();
  if (!penalizes && allowed.empty()) return logits;
  adjusted_.assign(logits.begin(), logits.end());
  if (penalizes) Penalize(penalties, tokens, prompt_size);
  for (size_t first = 0; !allowed.empty() && first < logits.size(); first += 64) {
    const std::span run =
        std::span(adjusted_).subspan(first, std::min<size_t>(64, logits.size() - first));
    if (allowed[first / 64] == 0) {
      std::ranges::fill(run, -kInfinity);
      continue;
    }
    for (uint64_t banned = ~allowed[first / 64]; banned != 0; banned &= banned - 1) {
      if (const size_t bit = std::countr_zero(banned); bit < run.size()) run[bit] = -kInfinity;
    }
  }
  return adjusted_;
}

void Sampler::Penalize(const Penalties& penalties, std::span<const int32_t> tokens,
                       size_t prompt_size) {
  for (const auto& [token, bias] : penalties.logit_bias)
    adjusted_[token] = Finite(adjusted_[token] + bias);
  // One more than how often a token is in the answer, or 1 if it is in the prompt alone.
  counts_.resize(adjusted_.size());
  for (const int32_t token : tokens) counts_[token] = 1;
  for (const int32_t token : tokens.subspan(prompt_size)) ++counts_[token];
  for (const int32_t token : tokens) {
    const uint32_t count = std::exchange(counts_[token], 0);
    if (count == 0) continue;
    double logit = adjusted_[token];
    logit = logit > 0 ? logit / penalties.repetition : logit * penalties.repetition;
    if (count > 1) logit -= penalties.presence + penalties.frequency * (count - 1);
    adjusted_[token] = Finite(logit);
  }
}

int32_t Sampler::Sample(std::span<const float> logits, const Sampling& sampling,
                        uint64_t position) {
  const float highest = HighestLogit(logits);
  if (sampling.temperature > 0) {
    const Weigher weigher(highest, sampling.temperature);
    const double draw = Draw(sampling.seed, position);
    const bool keeps_all =
        (sampling.top_k == 0 || std::cmp_greater_equal(sampling.top_k, logits.size())) &&
        sampling.top_p == 1 && sampling.min_p == 0;
    const int32_t token = keeps_all ? DrawFromAll(logits, weigher, draw)
                                    : DrawFromFew(logits, weigher, sampling, draw);
    if (token >= 0) return token;
  }
  return static_cast<int32_t>(FindLogit(logits, 0, highest));
}

double Sampler::WeighBlocks(std::span<const float> logits, const Weigher& weigher) {
  block_weights_.resize((logits.size() + kLogitBlock - 1) / kLogitBlock);
  SumWeights(logits, weigher.highest, weigher.scale, block_weights_);
  return std::accumulate(block_weights_.begin(), block_weights_.end(), 0.0);
}

// Rejection sampling: a token is drawn by a cheap upper bound of its weight, and kept with the
// chance that makes up for that. Only the block that a draw falls in is weighed token by token.
int32_t Sampler::DrawFromAll(std::span<const float> logits, const Weigher& weigher, double draw) {
  block_weights_.resize((logits.size() + kLogitBlock - 1) / kLogitBlock);
  SumWeightBounds(logits, weigher.highest, weigher.scale, block_weights_);
  const double total = std::accumulate(block_weights_.begin(), block_weights_.end(), 0.0);
  // Each attempt succeeds with a chance of over 93%.
  for (uint64_t attempt = 0; attempt < kMostAttempts; ++attempt) {
    double left = draw * total;
    size_t block = 0;
    for (; block < block_weights_.size() && left >= block_weights_[block]; ++block)
      left -= block_weights_[block];
    for (size_t token = block * kLogitBlock; token < logits.size() && left >= 0; ++token) {
      const float bound = WeightBound(logits[token], weigher.highest, weigher.scale);
      if (left < bound && left < weigher(logits[token])) return static_cast<int32_t>(token);
      left -= bound;
    }
    draw = Draw(std::bit_cast<uint64_t>(draw), attempt);
  }
  return -1;
}

int32_t Sampler::DrawFromFew(std::span<const float> logits, const Weigher& weigher,
                             const Sampling& sampling, double draw) {
  candidates_.reserve(logits.size());  // So that only the first call allocates.
  double total = 0;
  if (sampling.top_k > 0 && std::cmp_less(sampling.top_k, logits.size())) {
    FindLikeliest(logits, sampling.top_k);
    for (Candidate& candidate : candidates_) candidate.weight = weigher(candidate.weight);
    total = TotalWeight();
  } else {
    // Only top-p needs the total.
    total = sampling.top_p < 1 ? WeighBlocks(logits, weigher) : kLargest;
    // All that are lighter than this together weigh less than top-p may cut.
    const double negligible = (1 - sampling.top_p) * total / static_cast<double>(logits.size());
    const double lightest = std::max(negligible, sampling.min_p);
    // Sorting is the cost, and a few tokens usually hold enough, so the bar comes down in steps.
    for (double bar = sampling.top_p < 1 ? 1e-3 : lightest;; bar /= 16) {
      const float least = weigher.LogitBelow(std::max(bar, lightest));
      candidates_.clear();
      for (size_t token = 0; (token = FindLogit(logits, token, least)) < logits.size(); ++token)
        candidates_.push_back({weigher(logits[token]), static_cast<int32_t>(token)});
      if (bar <= lightest || TotalWeight() >= sampling.top_p * total) break;
    }
    std::ranges::sort(candidates_, kLikelier);
  }
  size_t kept = 0;
  for (double sum = 0; kept < candidates_.size() && sum < sampling.top_p * total &&
                       candidates_[kept].weight >= sampling.min_p;
       ++kept) {
    sum += candidates_[kept].weight;
  }
  candidates_.resize(kept);

  double left = draw * TotalWeight();
  for (const Candidate& candidate : candidates_) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return -1;
}

// A heap keeps the best so far, with the least likely of them at its front.
void Sampler::FindLikeliest(std::span<const float> logits, size_t count) {
  candidates_.clear();
  auto least = static_cast<float>(-kLargest);
  for (size_t token = 0; count > 0 && (token = FindLogit(logits, token, least)) < logits.size();
       ++token) {
    if (candidates_.size() == count) {
      std::ranges::pop_heap(candidates_, kLikelier);
      candidates_.pop_back();
    }
    candidates_.push_back({logits[token], static_cast<int32_t>(token)});
    std::ranges::push_heap(candidates_, kLikelier);
    if (candidates_.size() == count) least = std::nextafter(candidates_[0].weight, kInfinity);
  }
  std::ranges::sort_heap(candidates_, kLikelier);
}

double Sampler::TotalWeight() const {
  return std::accumulate(candidates_.begin(), candidates_.end(), 0.0,
                         [](double sum, const Candidate& next) { return sum + next.weight; });
}

ScoredToken Sampler::Score(std::span<const float> logits, int32_t token, size_t likeliest_count) {
  const Weigher weigher(HighestLogit(logits), 1);
  const double log_total = weigher.highest + std::log(WeighBlocks(logits, weigher));
  const auto logprob = [&](int32_t id) { return TokenLogprob{id, Finite(logits[id] - log_total)}; };
  ScoredToken scored = {logprob(token)};
  FindLikeliest(logits, likeliest_count);
  for (const Candidate& candidate : candidates_)
    scored.likeliest.push_back(logprob(candidate.token));
  return scored;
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
