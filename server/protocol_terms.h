#ifndef BERTH_SERVER_PROTOCOL_TERMS_H_
#define BERTH_SERVER_PROTOCOL_TERMS_H_

#include <string_view>

#include "absl/status/status.h"

namespace berth {

enum class Protocol {
  kCommandLine,  // The `berth` command, which speaks gRPC but whose users know flags.
  kGrpc,
  kOpenInference,
  kHttp,
};

// How the user agent of the `berth` command starts.
inline constexpr const char* kCommandLineAgent = "berth-command";

// The runtime's remedies name the flags of the `berth` command: "use --truncate". This gives the
// same error with the field that does that job in `protocol`. Text in double quotes is a user's,
// and stays as it is. So do the flags of `berth serve` and `berth compile`, which no request has a
// field for.
absl::Status InTermsOf(Protocol protocol, const absl::Status& status);

// Whether a call has failed only because its server is going or has gone, so that another could go
// on with it.
bool IsServerGone(const absl::Status& status);

// With this header, a streamed completion has a line before each group of events: kCheckpointStart,
// the bytes of the group, a space, and a JSON checkpoint that holds once the client has that group.
inline constexpr const char* kCheckpointsHeader = "x-berth-checkpoints";
inline constexpr std::string_view kCheckpointStart = ": checkpoint ";

// In requests and responses, of both gRPC and HTTP.
inline constexpr const char* kRequestIdHeader = "x-request-id";

}  // namespace berth

#endif  // BERTH_SERVER_PROTOCOL_TERMS_H_
