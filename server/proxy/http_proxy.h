#ifndef BERTH_SERVER_PROXY_HTTP_PROXY_H_
#define BERTH_SERVER_PROXY_HTTP_PROXY_H_

#include <memory>

#include "server/proxy/pod_link.h"

namespace berth {

// Passes HTTP requests on to a pod's socket. A POST outlives its server: it waits for the next one,
// and a stream goes on there from its last event. Thread-safe.
class HttpProxy {
 public:
  // `link` must outlive it.
  static std::unique_ptr<HttpProxy> Create(PodLink& link);
  virtual ~HttpProxy() = default;

  // Serves a connection on this thread, until either side ends it or its socket is shut down.
  virtual void Serve(int socket) = 0;
};

}  // namespace berth

#endif  // BERTH_SERVER_PROXY_HTTP_PROXY_H_
