#ifndef BERTH_SERVER_SERVER_H_
#define BERTH_SERVER_SERVER_H_

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/access/gate.h"
#include "server/address.h"
#include "server/dra/agent.h"
#include "server/grpc_listener.h"
#include "server/http/listener.h"
#include "server/kubelet/agent.h"
#include "server/options.h"

namespace berth {

// Serves a Runtime in every protocol. A unix socket is open to its owner alone.
class Server {
 public:
  // Checks the options and reads their files, so that a mistake shows before any model loads.
  static absl::StatusOr<std::unique_ptr<Server>> Prepare(const ServerOptions& options);
  ~Server();

  // `runtime` must last until Drain() has returned, which a failure calls itself.
  absl::Status Start(Runtime& runtime);

  const std::vector<Address>& grpc_addresses() const { return grpc_addresses_; }
  const std::optional<Address>& http_address() const { return http_address_; }
  const std::optional<Address>& metrics_address() const { return metrics_address_; }

  // Null without one. It should hear of each request: see RuntimeOptions::on_request.
  AccessLog* access_log() const { return access_log_.get(); }

  // Reads the access file again. On failure, the credentials stay as they are.
  absl::Status ReloadCredentials();

  // Reports NOT_SERVING, refuses new work, lets requests finish for up to `timeout`,
  // and closes.
  void Drain(std::chrono::milliseconds timeout);

 private:
  explicit Server(ServerOptions options);
  absl::Status ResolveAddresses();
  absl::StatusOr<Credentials> ReadCredentials() const;
  absl::Status StartGrpc();
  absl::Status StartHttp(std::optional<Address>& address, const std::vector<http::Route>& routes);

  const ServerOptions options_;
  std::vector<Address> grpc_addresses_;
  std::optional<Address> http_address_;
  std::optional<Address> metrics_address_;
  // These three go to the gate.
  ModelRoots roots_;
  std::unique_ptr<Uploads> uploads_;
  std::optional<Credentials> credentials_;

  std::unique_ptr<AccessLog> access_log_;
  std::optional<Gate> gate_;
  GrpcListener grpc_;
  std::unique_ptr<kubelet::Agent> kubelet_;
  std::unique_ptr<dra::Agent> dra_;
  std::vector<std::unique_ptr<http::Listener>> listeners_;
};

}  // namespace berth

#endif  // BERTH_SERVER_SERVER_H_
