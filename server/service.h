// Berth's own gRPC services: translation onto a Session, and nothing else.

#ifndef BERTH_SERVER_SERVICE_H_
#define BERTH_SERVER_SERVICE_H_

#include "server/access/gate.h"
#include "server/grpc_listener.h"

namespace berth {

// Adds them and the Open Inference Protocol. `gate` must outlive `listener`.
void AddServices(const Gate& gate, bool allows_faults, GrpcListener& listener);

}  // namespace berth

#endif  // BERTH_SERVER_SERVICE_H_
