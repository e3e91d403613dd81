#ifndef BERTH_TOOLS_CLI_RESUMPTION_H_
#define BERTH_TOOLS_CLI_RESUMPTION_H_

#include <chrono>
#include <functional>

#include "absl/status/status.h"
#include "proto/berth.pb.h"
#include "tools/cli/endpoint.h"

namespace berth::cli {

// Client::Generate(), which goes on from its last token if the server goes away and another comes
// within `patience`. It does not wait for a server that was never there.
absl::Status GenerateAcrossServers(const Endpoint& endpoint, v1::GenerateRequest request,
                                   std::chrono::milliseconds patience,
                                   const std::function<void(const v1::GenerateResponse&)>& consume);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_RESUMPTION_H_
