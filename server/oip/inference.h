// The ports that a model has in this protocol, and running a request on them.

#ifndef BERTH_SERVER_OIP_INFERENCE_H_
#define BERTH_SERVER_OIP_INFERENCE_H_

#include <functional>
#include <string>
#include <string_view>

#include "proto/inference.pb.h"
#include "server/relay.h"

namespace berth::oip {

// A model has one version. Its generations are not for clients to choose among.
inline constexpr std::string_view kModelVersion = "1";

// The model's own ports, with those for text, whose type is "text".
absl::StatusOr<ModelSignature> PortsOf(const Session& session, const std::string& model,
                                       std::string_view version);

struct Call {
  const Session& session;
  Urgency urgency;
  HasLeft has_left;
  bool is_in_stream = false;  // Then a generation may answer with each token.
  // Returns false if the client has left.
  std::function<bool(inference::ModelInferResponse)> respond;
};

absl::Status Infer(const Call& call, const inference::ModelInferRequest& request);

}  // namespace berth::oip

#endif  // BERTH_SERVER_OIP_INFERENCE_H_
