#ifndef BERTH_SERVER_SERVER_H_
#define BERTH_SERVER_SERVER_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/runtime.h"
#include "server/address.h"
#include "server/model_roots.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace berth {

// The largest message in either direction.
inline constexpr int kMaxMessageBytes = 64 << 20;

// Serves a Runtime over gRPC, with the standard health service and reflection. A unix
// socket is open to its owner alone.
class Server {
 public:
  struct Options {
    Address address;
    ModelRoots roots;
    bool allow_faults = false;
  };

  // `runtime` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Runtime& runtime, const Options& options);
  ~Server();

  const Address& address() const { return address_; }

  // Reports NOT_SERVING, refuses new work, lets requests finish for up to `timeout`,
  // and closes.
  void Drain(std::chrono::milliseconds timeout);

 private:
  explicit Server(Runtime& runtime);

  Runtime& runtime_;
  Address address_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace berth

#endif  // BERTH_SERVER_SERVER_H_
