#include "server/http/errors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/cord.h"
#include "server/protocol_terms.h"

namespace berth::http {
namespace {

using enum absl::StatusCode;

constexpr std::string_view kParameter = "berth/parameter";
constexpr const char* kClients = "invalid_request_error";

struct Kind {
  absl::StatusCode status;
  int http;
  const char* type;
  const char* code;
};

Kind KindOf(const absl::Status& status) {
  static constexpr auto kKinds =
      std::to_array<Kind>({{kInvalidArgument, 400, kClients, nullptr},
                           {kFailedPrecondition, 400, kClients, nullptr},
                           {kUnimplemented, 400, kClients, "unsupported_parameter"},
                           {kUnauthenticated, 401, "authentication_error", "invalid_api_key"},
                           {kPermissionDenied, 403, "permission_error", nullptr},
                           {kNotFound, 404, kClients, "model_not_found"},
                           {kResourceExhausted, 429, "rate_limit_error", "rate_limit_exceeded"},
                           {kUnavailable, 503, "server_error", nullptr},
                           {kDeadlineExceeded, 504, "server_error", nullptr}});
  // Clients shorten a conversation when they see this code.
  if (status.message().starts_with("the prompt is too long"))
    return {status.code(), 400, kClients, "context_length_exceeded"};
  const auto* found = std::ranges::find(kKinds, status.code(), &Kind::status);
  return found != kKinds.end() ? *found : Kind{status.code(), 500, "server_error", nullptr};
}

}  // namespace

int CodeOf(const absl::Status& status) { return KindOf(status).http; }

std::string ErrorBody(const absl::Status& status) {
  const Kind kind = KindOf(status);
  nlohmann::json error = {{"message", InTermsOf(Protocol::kHttp, status).message()},
                          {"type", kind.type},
                          {"param", nullptr},
                          {"code", nullptr}};
  if (kind.code != nullptr) error["code"] = kind.code;
  if (const auto parameter = status.GetPayload(kParameter))
    error["param"] = std::string(*parameter);
  return nlohmann::json{{"error", error}}.dump(-1, ' ', /*ensure_ascii=*/false,
                                               nlohmann::json::error_handler_t::replace) +
         "\n";
}

absl::Status Blame(absl::Status status, std::string_view parameter) {
  constexpr size_t kLongest = 100;
  status.SetPayload(kParameter, absl::Cord(parameter.substr(0, kLongest)));
  return status;
}

}  // namespace berth::http
