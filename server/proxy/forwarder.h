#ifndef BERTH_SERVER_PROXY_FORWARDER_H_
#define BERTH_SERVER_PROXY_FORWARDER_H_

#include <chrono>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/address.h"

namespace berth {

// Serves a port from a pod's inference sockets: a connection is gRPC if it begins as HTTP/2 does,
// and else HTTP. The server decides what is allowed. If it goes, calls wait for the next one.
class Forwarder {
 public:
  // Binds the port, and accepts nothing yet. `folder` has the sockets, and a call waits for a
  // server for up to `patience`.
  static absl::StatusOr<std::unique_ptr<Forwarder>> Bind(Address address,
                                                         const std::filesystem::path& folder,
                                                         std::chrono::milliseconds patience);
  // Ends the connections that are left.
  virtual ~Forwarder() = default;

  virtual const Address& address() const = 0;
  virtual absl::Status Start() = 0;
  // Waits until no call is open, or for `patience`.
  virtual void AwaitQuiet(std::chrono::milliseconds patience) const = 0;
};

}  // namespace berth

#endif  // BERTH_SERVER_PROXY_FORWARDER_H_
