// The settings by which tokens are chosen, and what can be learnt about a choice. Every protocol
// fills these in, and they alone know which values are valid.

#ifndef BERTH_TEXT_SAMPLING_H_
#define BERTH_TEXT_SAMPLING_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace berth {

// Changes to the logits, in the order of the members.
struct Penalties {
  static constexpr size_t kMaxBiases = 1024;

  bool operator==(const Penalties&) const = default;

  std::map<int32_t, double> logit_bias;  // Added, by token.
  // As in transformers: divides the positive logit of a token that is in the prompt or the answer,
  // and multiplies a negative one.
  double repetition = 1;
  // As in OpenAI's API: subtracted once for a token that is in the answer, and once for each time.
  double presence = 0;
  double frequency = 0;
};

// After the penalties, the others apply in the order of the members, as in transformers.
struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token.
  int32_t top_k = 0;       // 0 keeps all.
  double top_p = 1;        // 0 keeps the likeliest.
  uint64_t seed = 0;
  double min_p = 0;  // Of the likeliest token's probability.
  Penalties penalties;

  absl::Status Check(uint32_t vocabulary_size) const;
};

inline constexpr uint32_t kMaxTopLogprobs = 20;

// The model's own log probability of a token, before penalties, temperature or any constraint.
struct TokenLogprob {
  int32_t token = 0;
  float logprob = 0;
  std::string bytes;  // Its spelling, even if it is a control token. Empty without a tokenizer.
};

struct ScoredToken : TokenLogprob {
  std::vector<TokenLogprob> likeliest;  // At its position, from the likeliest down.
};

}  // namespace berth

#endif  // BERTH_TEXT_SAMPLING_H_
