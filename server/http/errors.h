// Errors, as OpenAI's API gives them.

#ifndef BERTH_SERVER_HTTP_ERRORS_H_
#define BERTH_SERVER_HTTP_ERRORS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace berth::http {

int CodeOf(const absl::Status& status);

// {"error": {"message", "type", "param", "code"}}
std::string ErrorBody(const absl::Status& status);

// `status`, with the parameter that ErrorBody() is to name.
absl::Status Blame(absl::Status status, std::string_view parameter);

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_ERRORS_H_
