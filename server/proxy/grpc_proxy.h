#ifndef BERTH_SERVER_PROXY_GRPC_PROXY_H_
#define BERTH_SERVER_PROXY_GRPC_PROXY_H_

#include <memory>

#include "server/proxy/pod_link.h"

namespace berth {

// Passes gRPC calls on to a pod's socket. One that runs a model outlives its server: see
// call_memory.h. Each call has a thread. Thread-safe.
class GrpcProxy {
 public:
  // `link` must outlive it, and must be closing when it goes.
  static std::unique_ptr<GrpcProxy> Create(PodLink& link);
  virtual ~GrpcProxy() = default;

  // Serves a copy of this descriptor from now on.
  virtual void Adopt(int socket) = 0;
};

}  // namespace berth

#endif  // BERTH_SERVER_PROXY_GRPC_PROXY_H_
