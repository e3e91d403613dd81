#ifndef BERTH_SERVER_METRICS_H_
#define BERTH_SERVER_METRICS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/runtime.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace berth {

// Serves a Runtime's reports to Prometheus, at /metrics. docs/operations.md lists them.
class MetricsServer {
 public:
  // `address` is HOST:PORT. `runtime` must outlive the server.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const Runtime& runtime,
                                                              const std::string& address);
  ~MetricsServer();

  // With the port that the system chose, if it was 0.
  const std::string& address() const { return address_; }

 private:
  MetricsServer();

  std::string address_;
  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace berth

#endif  // BERTH_SERVER_METRICS_H_
