// The gRPC services: translation onto a Runtime, and nothing else.

#ifndef BERTH_SERVER_SERVICE_H_
#define BERTH_SERVER_SERVICE_H_

#include <atomic>
#include <memory>

#include "runtime/runtime.h"
#include "server/model_roots.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace berth {

// The references must outlive the services. Watches end once `stopping` is set.
std::unique_ptr<grpc::Service> NewBerthService(Runtime& runtime, ModelRoots roots,
                                               const std::atomic<bool>& stopping);
std::unique_ptr<grpc::Service> NewFaultsService(Runtime& runtime);

}  // namespace berth

#endif  // BERTH_SERVER_SERVICE_H_
