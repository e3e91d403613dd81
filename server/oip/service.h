#ifndef BERTH_SERVER_OIP_SERVICE_H_
#define BERTH_SERVER_OIP_SERVICE_H_

#include <memory>

#include "server/access/gate.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace berth::oip {

// The Open Inference Protocol, as Triton's clients speak it. `gate` must outlive it.
std::unique_ptr<grpc::Service> NewService(const Gate& gate);

}  // namespace berth::oip

#endif  // BERTH_SERVER_OIP_SERVICE_H_
