// The ports that a model has in this protocol, and running a request on them.

#ifndef BERTH_SERVER_OIP_INFERENCE_H_
#define BERTH_SERVER_OIP_INFERENCE_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "proto/inference.pb.h"
#include "server/access/gate.h"

namespace berth::oip {

// A model has one version. Its generations are not for clients to choose among.
inline constexpr std::string_view kModelVersion = "1";

// The model's own ports, with those for text, whose type is "text".
absl::StatusOr<ModelSignature> PortsOf(const Session& session, const std::string& model,
                                       std::string_view version);

struct Call {
  const Session& session;
  Urgency urgency;
  std::function<void()> wake;  // As for a PolledRelay.
  bool is_in_stream = false;   // Then a generation may answer with each token.
};

struct Response {
  inference::ModelInferResponse message;
  bool is_last = true;
};

// Gives a request's next response, or null if none is ready. It must not be called after the last
// one or an error. Destroying it cancels the request.
using Responses = absl::AnyInvocable<absl::StatusOr<std::optional<Response>>()>;

// Starts a request. The result refers to neither argument.
absl::StatusOr<Responses> Infer(const Call& call, const inference::ModelInferRequest& request);

}  // namespace berth::oip

#endif  // BERTH_SERVER_OIP_INFERENCE_H_
