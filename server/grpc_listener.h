// A gRPC server with Berth's limits, without gRPC's headers.

#ifndef BERTH_SERVER_GRPC_LISTENER_H_
#define BERTH_SERVER_GRPC_LISTENER_H_

#include <chrono>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/access/tls.h"
#include "server/address.h"
#include "server/rpc/method.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace berth {

class GrpcRouter;

// Destroying it cancels its calls, and waits for them.
class GrpcListener {
 public:
  GrpcListener();
  ~GrpcListener();

  // Call one of these two before Start(). This one adds reflection and grpc.health.v1, and `gate`
  // must outlive the listener.
  void Serve(const Gate& gate, std::vector<rpc::Service> services);
  // A generated service, which checks no credential and holds a thread for each call. It is for
  // kubelet, on a socket that only kubelet can reach.
  void Add(std::unique_ptr<grpc::Service> service);
  // `tls` is for the TCP ports, if it has a certificate. Ports of 0 are filled in.
  absl::Status Start(std::vector<Address>& addresses, const TlsFiles& tls);
  absl::Status Start(const std::string& socket);

  // Gives calls `patience` to end.
  void Close(std::chrono::milliseconds patience);

 private:
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<GrpcRouter> router_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace berth

#endif  // BERTH_SERVER_GRPC_LISTENER_H_
