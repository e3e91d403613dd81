#ifndef BERTH_TEXT_SAMPLER_H_
#define BERTH_TEXT_SAMPLER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "text/sampling.h"

namespace berth {

// Chooses tokens. It has no state but its buffers: a choice depends on its arguments alone, so a
// replayed request chooses the same. The model's logits must be finite, and the settings must pass
// their Check(). Of equal logits, the lowest id counts as the likeliest. Not thread-safe.
class Sampler {
 public:
  // The logits after the penalties, valid until the next call. `tokens` are the prompt's and then
  // the answer's. `allowed`, unless it is empty, has a bit for each token, and at least one is set.
  // The others get minus infinity.
  std::span<const float> Adjust(std::span<const float> logits, const Penalties& penalties,
                                std::span<const int32_t> tokens, size_t prompt_size,
                                std::span<const uint64_t> allowed = {});

  // Applies all the settings but the penalties.
  int32_t Sample(std::span<const float> logits, const Sampling& sampling, uint64_t position);

  // Leaves the bytes empty.
  ScoredToken Score(std::span<const float> logits, int32_t token, size_t likeliest_count);

 private:
  struct Candidate {
    float weight;
    int32_t token;
  };
  class Weigher;

  void Penalize(const Penalties& penalties, std::span<const int32_t> tokens, size_t prompt_size);
  // Fills block_weights_, and returns their sum.
  double WeighBlocks(std::span<const float> logits, const Weigher& weigher);
  // Each returns -1 if rounding has used up the last weight.
  int32_t DrawFromAll(std::span<const float> logits, const Weigher& weigher, double draw);
  int32_t DrawFromFew(std::span<const float> logits, const Weigher& weigher,
                      const Sampling& sampling, double draw);
  // From the likeliest down, with their logits as weights.
  void FindLikeliest(std::span<const float> logits, size_t count);
  double TotalWeight() const;

  std::vector<float> adjusted_;
  std::vector<uint32_t> counts_;  // By token. All are 0 between calls.
  std::vector<float> block_weights_;
  std::vector<Candidate> candidates_;
};

bool AllFinite(std::span<const float> values);

}  // namespace berth

#endif  // BERTH_TEXT_SAMPLER_H_
