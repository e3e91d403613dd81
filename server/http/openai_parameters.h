// What the readers of OpenAI-style requests share.

#ifndef BERTH_SERVER_HTTP_OPENAI_PARAMETERS_H_
#define BERTH_SERVER_HTTP_OPENAI_PARAMETERS_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "base/json.h"

namespace berth::http {

using Keys = std::vector<std::string_view>;

// Refuses, by name, any member that is not `implemented`, unless its value asks for nothing.
// Clients send many parameters with such a value.
absl::Status RefuseOthers(const Json& object, const Keys& implemented);

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_OPENAI_PARAMETERS_H_
