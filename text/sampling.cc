#include "text/sampling.h"

#include <cmath>

#include "base/status.h"

namespace berth {
namespace {

absl::Status CheckRange(std::string_view name, double value, double lowest, double highest) {
  if (value >= lowest && value <= highest) return absl::OkStatus();
  return Invalid(name, " must be from ", lowest, " to ", highest, ", not ", value);
}

}  // namespace

absl::Status Sampling::Check(uint32_t vocabulary_size) const {
  if (!std::isfinite(temperature) || temperature < 0) {
    return Invalid("the temperature must be 0 or more, not ", temperature);
  }
  if (top_k < 0) return Invalid("top_k must be 0 or more, not ", top_k);
  BERTH_RETURN_IF_ERROR(CheckRange("top_p", top_p, 0, 1));
  BERTH_RETURN_IF_ERROR(CheckRange("min_p", min_p, 0, 1));
  BERTH_RETURN_IF_ERROR(CheckRange("repetition_penalty", penalties.repetition, 0.01, 100));
  BERTH_RETURN_IF_ERROR(CheckRange("presence_penalty", penalties.presence, -2, 2));
  BERTH_RETURN_IF_ERROR(CheckRange("frequency_penalty", penalties.frequency, -2, 2));
  if (penalties.logit_bias.size() > Penalties::kMaxBiases)
    return Invalid("logit_bias may have ", Penalties::kMaxBiases, " tokens at most");
  for (const auto& [token, bias] : penalties.logit_bias) {
    if (static_cast<uint32_t>(token) >= vocabulary_size) {
      return Invalid("logit_bias has the token ", token,
                     ", which is outside the model's vocabulary of ", vocabulary_size);
    }
    BERTH_RETURN_IF_ERROR(CheckRange("a value of logit_bias", bias, -100, 100));
  }
  return absl::OkStatus();
}

}  // namespace berth
