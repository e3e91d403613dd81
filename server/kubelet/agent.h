#ifndef BERTH_SERVER_KUBELET_AGENT_H_
#define BERTH_SERVER_KUBELET_AGENT_H_

#include <memory>

#include "absl/status/status.h"
#include "server/access/gate.h"
#include "server/kubelet/options.h"

namespace berth::kubelet {

// Finds the mistakes that can be found before anything starts.
absl::Status CheckOptions(const Options& options);

// Offers a node's chips to kubelet, gives each container that gets some a virtual device behind
// sockets of its own, and clears it when its pod is gone. docs/kubernetes.md has the rules.
class Agent {
 public:
  // `runtime` and `gate` must outlive it.
  Agent(Runtime& runtime, const Gate& gate, const Options& options);
  // Closes the pods' sockets. Their virtual devices stay, for the next server.
  ~Agent();

  // Reopens the sockets of an earlier server's pods. It does not wait for kubelet.
  absl::Status Start();
  // Stops dealing with kubelet, and brings the pods' readiness up to date a last time.
  void Withdraw();

 private:
  class Work;
  std::unique_ptr<Work> work_;
};

}  // namespace berth::kubelet

#endif  // BERTH_SERVER_KUBELET_AGENT_H_
