// A request's parameters, as JSON. Triton's examples write numbers and flags as strings, such as
// {"temperature": "0.5"}. So a string that spells a number, "true" or "false" is read as that
// value, except under the keys whose values are text.

#ifndef BERTH_SERVER_OIP_PARAMETERS_H_
#define BERTH_SERVER_OIP_PARAMETERS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/inference.pb.h"

namespace berth::oip {

absl::StatusOr<Json> ParametersOf(const inference::ModelInferRequest& request);

// For parameters that come as the text of a JSON object. `origin` begins every error message.
absl::StatusOr<Json> ParseParameters(std::string_view text, const std::string& origin);

}  // namespace berth::oip

#endif  // BERTH_SERVER_OIP_PARAMETERS_H_
