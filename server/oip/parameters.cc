#include "server/oip/parameters.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "server/admission/json_size.h"

namespace berth::oip {
namespace {

using nlohmann::json;

absl::StatusOr<Json> WithTypes(json object, const std::string& origin) {
  constexpr size_t kLongestNumber = 64;
  for (const auto& [key, value] : object.items()) {
    if (!value.is_string() || key == "stop" || key == "system") continue;
    const auto& text = value.get_ref<const std::string&>();
    if (text.size() > kLongestNumber) continue;
    // Python writes True.
    const json typed =
        json::parse(absl::AsciiStrToLower(text), nullptr, /*allow_exceptions=*/false);
    if (typed.is_number() || typed.is_boolean()) value = typed;
  }
  return Json::Parse(object.dump(), origin);
}

}  // namespace

absl::StatusOr<Json> ParametersOf(const inference::ModelInferRequest& request) {
  json object = json::object();
  for (const auto& [key, value] : request.parameters()) {
    if (value.has_bool_param()) object[key] = value.bool_param();
    if (value.has_int64_param()) object[key] = value.int64_param();
    if (value.has_uint64_param()) object[key] = value.uint64_param();
    if (value.has_double_param()) object[key] = value.double_param();
    if (value.has_string_param()) object[key] = value.string_param();
  }
  return WithTypes(std::move(object), "the request's parameters");
}

absl::StatusOr<Json> ParseParameters(std::string_view text, const std::string& origin) {
  BERTH_RETURN_IF_ERROR(ParsedJsonSize(text, origin).status());
  // This bounds the depth, and explains what is malformed.
  BERTH_RETURN_IF_ERROR(Json::Parse(text, origin).status());
  return WithTypes(json::parse(text, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true),
                   origin);
}

}  // namespace berth::oip
