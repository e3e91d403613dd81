// The join between gRPC's callback API and rpc/.

#ifndef BERTH_SERVER_GRPC_ROUTER_H_
#define BERTH_SERVER_GRPC_ROUTER_H_

#include <grpcpp/generic/callback_generic_service.h>

#include <map>
#include <string>
#include <vector>

#include "server/admission/evicting_limit.h"
#include "server/limits.h"
#include "server/rpc/method.h"

namespace berth {

grpc::Status ToGrpc(const absl::Status& status);

// Runs an rpc::Call for each call of a server. A generic service hears of a call as soon as its
// headers arrive, whereas a generated one has read and parsed the request by then.
//
// The server must leave decompression to it, since gRPC puts no bound on the result.
class GrpcRouter final : public grpc::CallbackGenericService {
 public:
  // `gate` must outlive it, and it must outlive the server's calls.
  GrpcRouter(const Gate& gate, const std::vector<rpc::Service>& services);

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override;

 private:
  struct Route {
    rpc::Method method;
    Protocol protocol;
  };

  const Gate& gate_;
  std::map<std::string, Route> routes_;  // By "/SERVICE/METHOD".
  // These two are for the methods that need no credential.
  EvictingLimit open_calls_{kMaxOpenCalls};
  WorkQueue open_queue_{2};
};

}  // namespace berth

#endif  // BERTH_SERVER_GRPC_ROUTER_H_
