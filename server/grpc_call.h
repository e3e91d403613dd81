// What every gRPC service does with a call.

#ifndef BERTH_SERVER_GRPC_CALL_H_
#define BERTH_SERVER_GRPC_CALL_H_

#include <grpcpp/server_context.h>

#include "absl/functional/function_ref.h"
#include "server/access/gate.h"
#include "server/relay.h"

namespace berth {

grpc::Status ToGrpc(const absl::Status& status);

// Admits the caller, and runs `body` with its session.
grpc::Status Serve(const Gate& gate, const grpc::ServerContext& context,
                   absl::FunctionRef<absl::Status(const Session&)> body);

// So that the scheduler knows of the call's own deadline too.
Urgency WithDeadline(Urgency urgency, const grpc::ServerContext& context);

inline HasLeft LeavingOf(const grpc::ServerContext& context) {
  return [&context] { return context.IsCancelled(); };
}

}  // namespace berth

#endif  // BERTH_SERVER_GRPC_CALL_H_
