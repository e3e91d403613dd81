#include "server/http/openai_parameters.h"

#include <algorithm>

#include "base/status.h"
#include "server/http/errors.h"

namespace berth::http {
namespace {

bool AsksForNothing(const Json& value) {
  const auto is = [&](const Keys& keys) { return std::ranges::count(keys, value.name()) > 0; };
  const auto says = [&](const Keys& words) {
    return value.is_string() && std::ranges::count(words, value.String()) > 0;
  };
  if (!value.present() ||
      is({"user", "metadata", "parallel_tool_calls", "prompt_cache_key", "safety_identifier"}))
    return true;
  if (is({"best_of"})) return value.Number() == 1;
  if (is({"top_logprobs"})) return value.Number() == 0;
  if (is({"echo", "store"})) return !value.Bool();
  if (is({"tools", "functions", "annotations"})) return value.Elements().empty();
  if (is({"tool_choice", "function_call"})) return says({"none", "auto"});
  if (is({"service_tier"})) return says({"auto", "default"});
  if (is({"suffix"})) return says({""});
  if (is({"modalities"}))
    return value.Elements().size() == 1 && value.Elements()[0].String() == "text";
  return false;
}

}  // namespace

absl::Status RefuseOthers(const Json& object, const Keys& implemented) {
  BERTH_RETURN_IF_ERROR(object.status());
  for (const Json& member : object.Members()) {
    if (std::ranges::count(implemented, member.name()) == 0 && !AsksForNothing(member))
      member.RejectAsUnsupported();
    BERTH_RETURN_IF_ERROR(Blame(member.status(), member.name()));
  }
  return object.status();
}

}  // namespace berth::http
