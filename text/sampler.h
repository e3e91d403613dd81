#ifndef BERTH_TEXT_SAMPLER_H_
#define BERTH_TEXT_SAMPLER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"

namespace berth {

// Applied in the order of the members, as transformers does.
struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token.
  int32_t top_k = 0;       // 0 keeps all.
  double top_p = 1;
  uint64_t seed = 0;

  absl::Status Check() const;
};

// Chooses tokens. It has no state but its buffers: a choice depends on the logits,
// the settings and the position alone, so a replayed request chooses the same.
// Not thread-safe.
class Sampler {
 public:
  // `logits` must be finite and `sampling` must pass its Check(). Of equal logits,
  // the lowest id counts as the likeliest.
  int32_t Sample(std::span<const float> logits, const Sampling& sampling, uint64_t position);

 private:
  struct Candidate {
    float weight;
    int32_t token;
  };

  double TotalWeight() const;
  void KeepNucleus(double top_p);

  std::vector<Candidate> candidates_;
};

bool AllFinite(std::span<const float> values);

}  // namespace berth

#endif  // BERTH_TEXT_SAMPLER_H_
