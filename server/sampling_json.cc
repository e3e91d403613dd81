#include "server/sampling_json.h"

#include <algorithm>

namespace berth {

void ReadSampling(const Json& object, GenerateRequest& request) {
  constexpr int64_t kLargestExact = int64_t{1} << 53;
  request.max_tokens = object["max_tokens"].Integer(1, UINT32_MAX, request.max_tokens);
  request.temperature = object["temperature"].Number(request.temperature);
  request.top_p = object["top_p"].Number(request.top_p);
  // Elsewhere, -1 keeps all.
  request.top_k =
      std::max(static_cast<int32_t>(object["top_k"].Integer(-1, INT32_MAX, request.top_k)), 0);
  if (object["seed"].present())
    request.seed = object["seed"].Integer(-kLargestExact, kLargestExact);
  if (object["stop"].present()) request.stop_strings = StringsIn(object["stop"]);
  request.ignore_stop_tokens = object["ignore_eos"].Bool(request.ignore_stop_tokens);
}

std::vector<std::string> StringsIn(const Json& value) {
  if (!value.is_array()) return {value.String()};
  std::vector<std::string> strings;
  for (const Json& element : value.Elements()) strings.push_back(element.String());
  return strings;
}

}  // namespace berth
