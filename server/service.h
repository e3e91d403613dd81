// Berth's own gRPC services: translation onto a Session, and nothing else.

#ifndef BERTH_SERVER_SERVICE_H_
#define BERTH_SERVER_SERVICE_H_

#include <memory>

#include "server/access/gate.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace berth {

// `gate` must outlive the services.
std::unique_ptr<grpc::Service> NewBerthService(const Gate& gate);
std::unique_ptr<grpc::Service> NewFaultsService(const Gate& gate);

}  // namespace berth

#endif  // BERTH_SERVER_SERVICE_H_
