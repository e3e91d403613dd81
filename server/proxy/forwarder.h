#ifndef BERTH_SERVER_PROXY_FORWARDER_H_
#define BERTH_SERVER_PROXY_FORWARDER_H_

#include <chrono>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/address.h"

namespace berth {

// Joins each connection to a port with one of a pod's inference sockets: that of gRPC if it begins
// as HTTP/2 does, and else that of HTTP. It passes bytes on and no more, so streams, deadlines and
// hang-ups mean what they mean without it, and the server decides what is allowed.
class Forwarder {
 public:
  // Binds the port, and accepts nothing yet. `folder` has the sockets.
  static absl::StatusOr<std::unique_ptr<Forwarder>> Bind(Address address,
                                                         const std::filesystem::path& folder);
  // Ends the connections that are left.
  virtual ~Forwarder() = default;

  virtual const Address& address() const = 0;
  virtual absl::Status Start() = 0;
  // Waits until no connection has carried anything for a moment, or for `patience`.
  virtual void AwaitQuiet(std::chrono::milliseconds patience) const = 0;
};

}  // namespace berth

#endif  // BERTH_SERVER_PROXY_FORWARDER_H_
