#ifndef BERTH_SERVER_PROTOCOL_TERMS_H_
#define BERTH_SERVER_PROTOCOL_TERMS_H_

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

// In requests and responses, of both gRPC and HTTP.
inline constexpr const char* kRequestIdHeader = "x-request-id";

}  // namespace berth

#endif  // BERTH_SERVER_PROTOCOL_TERMS_H_
