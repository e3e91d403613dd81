// Kubelet's two protocols for a DRA plugin, without gRPC's headers.

#ifndef BERTH_SERVER_DRA_PLUGIN_H_
#define BERTH_SERVER_DRA_PLUGIN_H_

#include <functional>

#include "absl/status/statusor.h"
#include "server/dra/api_server.h"
#include "server/grpc_listener.h"

namespace berth::dra {

// The sockets on which kubelet finds the plugin and calls it. Destroying it waits for the calls.
class Plugin {
 public:
  // They are called on several threads at once.
  struct Handlers {
    std::function<absl::StatusOr<Allocation>(const ClaimId&)> prepare;
    std::function<absl::Status(const ClaimId&)> release;
    std::function<void(const absl::Status&)> on_registration;
  };

  absl::Status Start(const Options& options, const Handlers& handlers);

 private:
  GrpcListener claims_;
  GrpcListener registration_;
};

}  // namespace berth::dra

#endif  // BERTH_SERVER_DRA_PLUGIN_H_
