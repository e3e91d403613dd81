#ifndef BERTH_SERVER_SAMPLING_JSON_H_
#define BERTH_SERVER_SAMPLING_JSON_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "runtime/requests.h"

namespace berth {

inline constexpr auto kSamplingKeys = std::to_array<std::string_view>(
    {"max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "ignore_eos",
     "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias"});

// Reads those keys, for every protocol that has JSON. One that is absent changes nothing.
void ReadSampling(const Json& object, GenerateRequest& request, uint32_t fewest_tokens = 1);

// Reads `seed`, `digest` and `tokens`, if a checkpoint has any tokens. The seed is a string, since
// not every JSON library keeps 64 bits.
void ReadCheckpoint(const Json& checkpoint, GenerateRequest& request);

// A string, or a list of them.
std::vector<std::string> StringsIn(const Json& value);

std::vector<int32_t> TokensIn(const Json& list);

}  // namespace berth

#endif  // BERTH_SERVER_SAMPLING_JSON_H_
