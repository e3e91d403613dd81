#include "server/sampling_json.h"

#include <algorithm>

#include "absl/strings/numbers.h"

namespace berth {
namespace {

void ReadPenalties(const Json& object, Penalties& penalties) {
  penalties.repetition = object["repetition_penalty"].Number(penalties.repetition);
  penalties.presence = object["presence_penalty"].Number(penalties.presence);
  penalties.frequency = object["frequency_penalty"].Number(penalties.frequency);
  for (const Json& bias : object["logit_bias"].Members()) {
    int32_t token = 0;
    if (!absl::SimpleAtoi(bias.name(), &token)) bias.Reject("and its key must be a token's id");
    penalties.logit_bias[token] = bias.Number();
    if (penalties.logit_bias.size() > Penalties::kMaxBiases) break;  // Enough to be refused.
  }
}

}  // namespace

void ReadSampling(const Json& object, GenerateRequest& request, uint32_t fewest_tokens) {
  request.max_tokens = object["max_tokens"].Integer(fewest_tokens, UINT32_MAX, request.max_tokens);
  request.temperature = object["temperature"].Number(request.temperature);
  request.top_p = object["top_p"].Number(request.top_p);
  request.min_p = object["min_p"].Number(request.min_p);
  // Elsewhere, a top_k of -1 keeps all, and a seed of -1 is a random one.
  request.top_k =
      std::max(static_cast<int32_t>(object["top_k"].Integer(-1, INT32_MAX, request.top_k)), 0);
  if (object["seed"].present()) {
    const int64_t seed = object["seed"].Integer(INT64_MIN, INT64_MAX);
    request.seed = seed == -1 ? std::nullopt : std::optional<uint64_t>(seed);
  }
  if (object["stop"].present()) request.stop_strings = StringsIn(object["stop"]);
  request.ignore_stop_tokens = object["ignore_eos"].Bool(request.ignore_stop_tokens);
  ReadPenalties(object, request.penalties);
}

void ReadCheckpoint(const Json& checkpoint, GenerateRequest& request) {
  if (checkpoint["tokens"].present()) request.answered = TokensIn(checkpoint["tokens"]);
  if (request.answered.empty()) return;
  request.digest = checkpoint["digest"].String();
  if (!absl::SimpleAtoi(checkpoint["seed"].String(), &request.seed.emplace()))
    checkpoint["seed"].Reject("and must hold a whole number");
}

std::vector<std::string> StringsIn(const Json& value) {
  if (!value.is_array()) return {value.String()};
  std::vector<std::string> strings;
  for (const Json& element : value.Elements()) strings.push_back(element.String());
  return strings;
}

std::vector<int32_t> TokensIn(const Json& list) {
  std::vector<int32_t> tokens;
  for (const Json& token : list.Elements())
    tokens.push_back(static_cast<int32_t>(token.Integer(0, INT32_MAX)));
  return tokens;
}

}  // namespace berth
