#ifndef BERTH_SERVER_SAMPLING_JSON_H_
#define BERTH_SERVER_SAMPLING_JSON_H_

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "runtime/requests.h"

namespace berth {

inline constexpr std::array<std::string_view, 7> kSamplingKeys = {
    "max_tokens", "temperature", "top_p", "top_k", "seed", "stop", "ignore_eos"};

// Reads those keys, which most text APIs share. One that is absent changes nothing.
void ReadSampling(const Json& object, GenerateRequest& request);

// A string, or a list of them.
std::vector<std::string> StringsIn(const Json& value);

}  // namespace berth

#endif  // BERTH_SERVER_SAMPLING_JSON_H_
